// RUN: intarsia-opt %s -p hoist-invariants | filecheck %s

// CHECK-LABEL: @carried_weights
// CHECK-NEXT: %t = nn.transpose(%w)
// CHECK-NEXT: nn.loop(%go, %x)
// CHECK-NEXT: nn.matmul(%h, %t)
// CHECK: nn.yield(%{{.*}}, %w)
nn.graph @carried_weights(%x: tensor<1x4xf32>, %w: tensor<4x4xf32>, %go: tensor<i1>) {
  %y, %same = nn.loop(%go, %x, %w) : tensor<1x4xf32>, tensor<4x4xf32> body(%h: tensor<1x4xf32>, %v: tensor<4x4xf32>) {
    %t = nn.transpose(%v) {perm = [1, 0]} : tensor<4x4xf32>
    %next = nn.matmul(%h, %t) : tensor<1x4xf32>
    nn.yield(%go, %next, %v)
  }
  nn.yield(%y, %same)
}

// CHECK-LABEL: @adding_zero_changes_a_sign_that_is_seen
// CHECK-NEXT: nn.loop(%go, %x)
// CHECK: nn.add
nn.graph @adding_zero_changes_a_sign_that_is_seen(%x: tensor<4xf32>, %go: tensor<i1>) {
  %y = nn.loop(%go, %x) : tensor<4xf32> body(%h: tensor<4xf32>) {
    %zero = nn.constant [0.0] : tensor<1xf32>
    %next = nn.add(%h, %zero) : tensor<4xf32>
    nn.yield(%go, %next)
  }
  nn.yield(%y)
}

// CHECK-LABEL: @what_can_fail_stays
// CHECK-NEXT: nn.loop
// CHECK-NEXT: nn.gather
nn.graph @what_can_fail_stays(%x: tensor<4xf32>, %i: tensor<4xi64>, %go: tensor<i1>) {
  %y = nn.loop(%go, %x) : tensor<4xf32> body(%h: tensor<4xf32>) {
    %picked = nn.gather(%x, %i) {axis = 0} : tensor<4xf32>
    %next = nn.add(%h, %picked) : tensor<4xf32>
    nn.yield(%go, %next)
  }
  nn.yield(%y)
}
