// RUN: intarsia-opt %s -p decompose | filecheck %s
// RUN: intarsia-opt %s -p 'decompose{kinds=attention}' | filecheck %s --check-prefix=SOME

// CHECK-LABEL: @attention
// CHECK-NOT: nn.attention
// CHECK: nn.exp{{.*}} loc("head")
// SOME-LABEL: @attention
// SOME: nn.softmax
nn.graph @attention(%q: tensor<2x3x4xf32>, %k: tensor<2x5x4xf32>, %mask: tensor<1x3x5xf32>) {
  %y = nn.attention(%q, %k, %k, %mask) {scale = 0.5} : tensor<2x3x4xf32> loc("head")
  nn.yield(%y)
}

// CHECK-LABEL: @activations
// CHECK: nn.erf
// CHECK: nn.tanh
// CHECK: nn.exp
// SOME-LABEL: @activations
// SOME-NEXT: nn.gelu
nn.graph @activations(%x: tensor<8xf32>) {
  %a = nn.gelu(%x) : tensor<8xf32>
  %b = nn.gelu(%x) {form = "tanh"} : tensor<8xf32>
  %c = nn.sigmoid(%x) : tensor<8xf32>
  nn.yield(%a, %b, %c)
}

// CHECK-LABEL: @half_precision_is_widened
// CHECK-NEXT: nn.cast(%x) : tensor<2x4xf32>
// CHECK: nn.sqrt
// CHECK: nn.cast{{.*}} : tensor<2x4xf16>
nn.graph @half_precision_is_widened(%x: tensor<2x4xf16>) {
  %y = nn.layer_norm(%x) {epsilon = 0.125} : tensor<2x4xf16>
  nn.yield(%y)
}

// CHECK-LABEL: @a_composite_becomes_its_body
// CHECK-NEXT: nn.neg(%x)
// SOME-LABEL: @a_composite_becomes_its_body
// SOME-NEXT: nn.composite
nn.graph @a_composite_becomes_its_body(%x: tensor<4xf32>) {
  %y = nn.composite(%x) {operator = "Flip"} : tensor<4xf32> body(%in: tensor<4xf32>) {
    %out = nn.neg(%in) : tensor<4xf32>
    nn.yield(%out)
  }
  nn.yield(%y)
}
