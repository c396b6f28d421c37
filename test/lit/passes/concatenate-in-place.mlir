// RUN: intarsia-opt %s -p convert-nn-to-cpu,concatenate-in-place | filecheck %s

// The product writes its channels itself. The input is copied after it, into the same memory.
// CHECK-LABEL: @channels
// CHECK-NEXT:  cpu.part(%x) {start = 8} : tensor<400x40xf32>
// CHECK-NEXT:  cpu.matmul
// CHECK:       cpu.part(%x, {{.*}}) {in_place = 1} : tensor<400x40xf32>
// CHECK-NEXT:  cpu.map
nn.graph @channels(%x: tensor<400x8xf32>) {
  %w = nn.constant 0.5 : tensor<8x32xf32>
  %p = nn.matmul(%x, %w) : tensor<400x32xf32>
  %y = nn.concat(%x, %p) {axis = 1} : tensor<400x40xf32>
  nn.yield(%y)
}

// A result that something else reads stays where it is.
// CHECK-LABEL: @read_twice
// CHECK-NOT:   cpu.part
nn.graph @read_twice(%x: tensor<400x8xf32>) {
  %w = nn.constant 0.5 : tensor<8x32xf32>
  %p = nn.matmul(%x, %w) : tensor<400x32xf32>
  %y = nn.concat(%x, %p) {axis = 1} : tensor<400x40xf32>
  nn.yield(%y, %p)
}

// The planner lays the parts of an outer axis side by side.
// CHECK-LABEL: @rows
// CHECK-NOT:   cpu.part
nn.graph @rows(%x: tensor<400x32xf32>) {
  %w = nn.constant 0.5 : tensor<32x32xf32>
  %p = nn.matmul(%x, %w) : tensor<400x32xf32>
  %y = nn.concat(%x, %p) {axis = 0} : tensor<800x32xf32>
  nn.yield(%y)
}
