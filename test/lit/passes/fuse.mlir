// RUN: intarsia-opt %s -p fuse | filecheck %s

// CHECK-LABEL: @hard_swish
// CHECK-NEXT: nn.matmul{{.*}} {group = [[A:[0-9]+]]}
// CHECK-NEXT: nn.clamp{{.*}} {group = [[A]]}
// CHECK-NEXT: nn.mul{{.*}} {group = [[A]]}
nn.graph @hard_swish(%x: tensor<2x2xf32>) {
  %p = nn.matmul(%x, %x) : tensor<2x2xf32>
  %gate = nn.clamp(%p) {low = 0.0, high = 1.0} : tensor<2x2xf32>
  %y = nn.mul(%p, %gate) : tensor<2x2xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @two_users
// CHECK-NOT: group
nn.graph @two_users(%x: tensor<2x2xf32>) {
  %p = nn.matmul(%x, %x) : tensor<2x2xf32>
  %y = nn.neg(%p) : tensor<2x2xf32>
  nn.yield(%p, %y)
}

// CHECK-LABEL: @no_cycle_by_way_of_another_op
// CHECK-NOT: group
nn.graph @no_cycle_by_way_of_another_op(%x: tensor<2x2xf32>) {
  %p = nn.matmul(%x, %x) : tensor<2x2xf32>
  %t = nn.transpose(%p) {perm = [1, 0]} : tensor<2x2xf32>
  %y = nn.add(%p, %t) : tensor<2x2xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_residual_joins_the_later_producer
// CHECK-NEXT: nn.matmul{{.*}} {group = [[FIRST:[0-9]+]]}
// CHECK-NEXT: nn.rescale{{.*}} {group = [[FIRST]]}
// CHECK-NEXT: nn.matmul{{.*}} {group = [[SECOND:[0-9]+]]}
// CHECK-COUNT-5: {group = [[SECOND]]}
nn.graph @a_residual_joins_the_later_producer(%x: tensor<2x2xi8, scale 1.0, zero 0>) {
  %p = nn.matmul(%x, %x) : tensor<2x2xi32>
  %a = nn.rescale(%p) {multipliers = [1], shifts = [8], rounding = "single"} : tensor<2x2xi8, scale 1.0, zero 0>
  %q = nn.matmul(%x, %x) : tensor<2x2xi32>
  %b = nn.rescale(%q) {multipliers = [1], shifts = [9], rounding = "single"} : tensor<2x2xi8, scale 1.0, zero 0>
  %c = nn.rescale(%a) {multipliers = [8], shifts = [1], rounding = "double"} : tensor<2x2xi32>
  %d = nn.rescale(%b) {multipliers = [8], shifts = [1], rounding = "double"} : tensor<2x2xi32>
  %sum = nn.add(%c, %d) : tensor<2x2xi32>
  %y = nn.rescale(%sum) {multipliers = [1], shifts = [3], rounding = "double"} : tensor<2x2xi8, scale 1.0, zero 0>
  nn.yield(%y)
}

// CHECK-LABEL: @an_integer_sum
// CHECK-NEXT: nn.clamp(%x) {low = 0} : tensor<2x2xi8, scale 1.0, zero 0>{{$}}
// CHECK-COUNT-3: {group =
nn.graph @an_integer_sum(%x: tensor<2x2xi8, scale 1.0, zero 0>) {
  %relu = nn.clamp(%x) {low = 0} : tensor<2x2xi8, scale 1.0, zero 0>
  %steps = nn.rescale(%relu) {multipliers = [2], shifts = [1], rounding = "double"} : tensor<2x2xi32>
  %sum = nn.reduce(%steps) {combine = "sum", axes = [1]} : tensor<2x1xi32>
  %y = nn.rescale(%sum) {multipliers = [1], shifts = [1], rounding = "double"} : tensor<2x1xi8, scale 1.0, zero 0>
  nn.yield(%y)
}

// The exponential would be computed again for each row.
// CHECK-LABEL: @side_operands
// CHECK-NEXT: nn.exp(%row) : tensor<1x2xf32>{{$}}
// CHECK-NEXT: nn.neg(%x) : tensor<2x2xf32>{{$}}
// CHECK-NEXT: nn.mul{{.*}} {group = [[B:[0-9]+]]}
// CHECK-COUNT-4: {group = [[B]]}
nn.graph @side_operands(%x: tensor<2x2xf32>, %narrow: tensor<2x1xf32>, %row: tensor<1x2xf32>) {
  %e = nn.exp(%row) : tensor<1x2xf32>
  %n = nn.neg(%x) : tensor<2x2xf32>
  %scale = nn.mul(%e, %row) : tensor<1x2xf32>
  %p = nn.matmul(%n, %x) : tensor<2x2xf32>
  %skip = nn.pad(%narrow) {before = [0, 0], after = [0, 1]} : tensor<2x2xf32>
  %m = nn.mul(%p, %scale) : tensor<2x2xf32>
  %y = nn.add(%m, %skip) : tensor<2x2xf32>
  nn.yield(%y)
}
