// RUN: intarsia-opt %s -p inline | filecheck %s

// CHECK-NOT: host.region
host.region @gpu_0(%v: tensor<4xf32>) with {backend = "gpu", driver = "gpu"} {
  %a = nn.exp(%v) : tensor<4xf32> loc("layer")
  nn.yield(%a, %v)
}

// CHECK-LABEL: @called
// CHECK-NEXT: %[[A:.*]] = nn.exp(%[[X:[a-z]*]]) : tensor<4xf32> loc("layer")
// CHECK-NEXT: nn.yield(%[[A]], %[[X]])
nn.graph @called(%x: tensor<4xf32>) {
  %y, %same = host.call_delegate(%x) {callee = "gpu_0"} : tensor<4xf32>, tensor<4xf32>
  nn.yield(%y, %same)
}

// CHECK-LABEL: @no_call
// CHECK-NEXT: nn.neg(%x)
nn.graph @no_call(%x: tensor<4xf32>) {
  %y = nn.neg(%x) : tensor<4xf32>
  nn.yield(%y)
}
