// RUN: intarsia-opt %s -p 'convert-nn-to-remote{model="head"},convert-nn-to-remote' | filecheck %s

// CHECK-LABEL: host.region @far
// CHECK-NEXT: %[[Y:.*]] = remote.request({{.*}}) {model = "head"} : tensor<4xf32> body
// CHECK-NEXT: nn.constant
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.exp
// CHECK-NEXT: nn.yield
// CHECK-NEXT: }
// CHECK-NEXT: nn.yield(%[[Y]])
host.region @far(%x: tensor<4xf32>) with {backend = "remote", driver = "remote"} {
  %c = nn.constant [2.0] : tensor<1xf32>
  %a = nn.mul(%x, %c) : tensor<4xf32>
  %y = nn.exp(%a) : tensor<4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: host.region @near
// CHECK-NEXT: nn.exp
host.region @near(%x: tensor<4xf32>) with {backend = "cpu"} {
  %y = nn.exp(%x) : tensor<4xf32>
  nn.yield(%y)
}
