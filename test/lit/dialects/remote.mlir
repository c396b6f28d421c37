// RUN: intarsia-opt %s | intarsia-opt - | filecheck %s

// CHECK: %y = remote.request(%x) {model = "head"} : tensor<4xf32> body(%a: tensor<4xf32>) {
// CHECK-NEXT: %r = nn.exp(%a) : tensor<4xf32>
// CHECK-NEXT: nn.yield(%r)
// CHECK-NEXT: } loc("head")
host.region @far(%x: tensor<4xf32>) with {backend = "remote", driver = "remote"} {
  %y = remote.request(%x) {model = "head"} : tensor<4xf32> body(%a: tensor<4xf32>) {
    %r = nn.exp(%a) : tensor<4xf32>
    nn.yield(%r)
  } loc("head")
  nn.yield(%y)
}
