// RUN: intarsia-opt %s -p dce | filecheck %s

// CHECK-LABEL: @dead_chain
// CHECK-NEXT: nn.neg(%x)
// CHECK-NEXT: nn.yield
nn.graph @dead_chain(%x: tensor<4xf32>) {
  %c = nn.constant 2.0 : tensor<4xf32>
  %a = nn.add(%x, %c) : tensor<4xf32>
  %b = nn.exp(%a) : tensor<4xf32>
  %y = nn.neg(%x) : tensor<4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_branch_that_fails_stays
// CHECK-NEXT: nn.if
// CHECK-NEXT: nn.fail
// CHECK-NOT: nn.exp
nn.graph @a_branch_that_fails_stays(%x: tensor<4xf32>, %c: tensor<i1>) {
  %captured = nn.exp(%x) : tensor<4xf32>
  nn.if(%c) then {
    nn.fail {message = "no"}
    nn.yield
  } otherwise {
    %dead = nn.exp(%captured) : tensor<4xf32>
    nn.yield
  }
  nn.yield(%x)
}
