// RUN: intarsia-opt %s -p outline --split-input-file --verify-diagnostics | filecheck %s

// Regions gather ops that are apart in the text, and take their constants with them.
// CHECK: host.region @gpu_0(%[[X:.*]]: tensor<4xf32>) with {backend = "gpu", driver = "gpu"}
// CHECK-NEXT: nn.constant
// CHECK-NEXT: %a = nn.mul(%[[X]],
// CHECK-NEXT: %c = nn.neg(%a) : tensor<4xf32>{{$}}
// CHECK-NEXT: nn.yield(%a, %c)
// CHECK: host.region @cpu_0
// CHECK-LABEL: nn.graph @interleaved
// CHECK-NEXT: host.call_delegate(%x) {callee = "gpu_0"}
// CHECK-NEXT: host.call_delegate({{.*}}) {callee = "cpu_0"}
// CHECK-NEXT: nn.yield
nn.graph @interleaved(%x: tensor<4xf32>) {
  %k = nn.constant 2.0 : tensor<4xf32>
  %a = nn.mul(%x, %k) : tensor<4xf32> attributes {backend = "gpu", driver = "gpu", region = 0}
  %b = nn.exp(%a) : tensor<4xf32> attributes {backend = "cpu", region = 1}
  %c = nn.neg(%a) : tensor<4xf32> attributes {backend = "gpu", driver = "gpu", region = 0}
  %y = nn.add(%b, %c) : tensor<4xf32> attributes {backend = "cpu", region = 1}
  nn.yield(%y)
}

// -----

// CHECK-LABEL: nn.graph @control_flow_stays
// CHECK-NEXT: %[[A:.*]] = host.call_delegate(%x) {callee = "cpu_0"}
// CHECK-NEXT: nn.if(%c)
// CHECK-NEXT: host.call_delegate(%[[A]]) {callee = "cpu_1"}
nn.graph @control_flow_stays(%x: tensor<4xf32>, %c: tensor<i1>) {
  %a = nn.exp(%x) : tensor<4xf32> attributes {backend = "cpu", region = 0}
  %y = nn.if(%c) : tensor<4xf32> attributes {region = 1} then {
    %b = nn.neg(%a) : tensor<4xf32> attributes {backend = "cpu", region = 0}
    nn.yield(%b)
  } otherwise {
    nn.yield(%a)
  }
  nn.yield(%y)
}

// -----

// CHECK: error: The region of exp 'first' needs a result of one that needs it.
nn.graph @cycle(%x: tensor<4xf32>) {
  %a = nn.exp(%x) : tensor<4xf32> attributes {backend = "cpu", region = 0} loc("first")
  %b = nn.neg(%a) : tensor<4xf32> attributes {backend = "portable", region = 1}
  %y = nn.exp(%b) : tensor<4xf32> attributes {backend = "cpu", region = 0}
  nn.yield(%y)
}

// -----

// CHECK: error: There is no backend for exp 'Bare'.
nn.graph @untagged(%x: tensor<4xf32>) {
  %y = nn.exp(%x) : tensor<4xf32> loc("Bare")
  nn.yield(%y)
}
