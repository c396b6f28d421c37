// RUN: intarsia-opt %s --split-input-file --verify-diagnostics -p convert-nn-to-host | filecheck %s

// CHECK-LABEL: host.program @a_call_stays
// CHECK-NEXT: %y = host.call_delegate(%x) {callee = "r"}
nn.graph @a_call_stays(%x: tensor<16xf32>) {
  %y = host.call_delegate(%x) {callee = "r"} : tensor<16xf32>
  nn.yield(%y)
}
host.region @r(%x: tensor<16xf32>) with {backend = "cpu"} {
  %y = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK-LABEL: host.program @the_caller_takes_what_is_not_computed
// CHECK-NEXT: %[[Y:.*]] = host.call_delegate(%x) {callee = "r"} : tensor<16xf32>
// CHECK-NEXT: %[[VIEW:.*]] = nn.reshape(%[[Y]])
// CHECK-NEXT: %[[C:.*]] = nn.constant
// CHECK-NEXT: nn.yield(%[[Y]], %[[VIEW]], %x, %[[C]])
// CHECK: host.region @r
// CHECK-NEXT: nn.neg
// CHECK-NEXT: nn.yield(%y)
nn.graph @the_caller_takes_what_is_not_computed(%x: tensor<16xf32>) {
  %a, %b, %c, %d = host.call_delegate(%x) {callee = "r"} : tensor<16xf32>, tensor<4x4xf32>, tensor<16xf32>, tensor<16xf32>
  nn.yield(%a, %b, %c, %d)
}
host.region @r(%x: tensor<16xf32>) with {backend = "cpu"} {
  %y = nn.neg(%x) : tensor<16xf32>
  %view = nn.reshape(%y) : tensor<4x4xf32>
  %c = nn.constant 1.0 : tensor<16xf32>
  nn.yield(%y, %view, %x, %c)
}

// -----

// CHECK-LABEL: host.program @a_region_of_views_disappears
// CHECK-NEXT: nn.reshape(%x)
// CHECK-NOT: host.region
nn.graph @a_region_of_views_disappears(%x: tensor<16xf32>) {
  %y = host.call_delegate(%x) {callee = "r"} : tensor<4x4xf32>
  nn.yield(%y)
}
host.region @r(%x: tensor<16xf32>) with {backend = "cpu"} {
  %y = nn.reshape(%x) : tensor<4x4xf32>
  nn.yield(%y)
}

// -----

// CHECK: error: @main is not outlined: nn.neg belongs in a region
nn.graph @main(%x: tensor<16xf32>) {
  %y = nn.neg(%x) : tensor<16xf32>
  nn.yield(%y)
}
