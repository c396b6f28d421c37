// RUN: intarsia-opt %s -p recognize | filecheck %s

// CHECK-LABEL: @layer_norm
// CHECK-NEXT: nn.layer_norm(%x) {epsilon = 0.25} : tensor<3x4xf32> loc("norm")
// CHECK-NEXT: nn.yield
nn.graph @layer_norm(%x: tensor<3x4xf32>) {
  %epsilon = nn.constant 0.25 : tensor<1x1xf32>
  %mean = nn.reduce(%x) {combine = "mean", axes = [1]} : tensor<3x1xf32>
  %c = nn.sub(%x, %mean) : tensor<3x4xf32>
  %square = nn.mul(%c, %c) : tensor<3x4xf32>
  %variance = nn.reduce(%square) {combine = "mean", axes = [1]} : tensor<3x1xf32>
  %safe = nn.add(%variance, %epsilon) : tensor<3x1xf32>
  %deviation = nn.sqrt(%safe) : tensor<3x1xf32>
  %y = nn.div(%c, %deviation) : tensor<3x4xf32> loc("norm")
  nn.yield(%y)
}

// CHECK-LABEL: @rms_norm
// CHECK-NEXT: nn.layer_norm(%x) {epsilon = 0.25, centred = false}
nn.graph @rms_norm(%x: tensor<3x4xf32>) {
  %epsilon = nn.constant 0.25 : tensor<1x1xf32>
  %one = nn.constant 1.0 : tensor<1x1xf32>
  %square = nn.mul(%x, %x) : tensor<3x4xf32>
  %power = nn.reduce(%square) {combine = "mean", axes = [1]} : tensor<3x1xf32>
  %safe = nn.add(%power, %epsilon) : tensor<3x1xf32>
  %root = nn.sqrt(%safe) : tensor<3x1xf32>
  %inverse = nn.div(%one, %root) : tensor<3x1xf32>
  %y = nn.mul(%inverse, %x) : tensor<3x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @keras_layer_norm
// CHECK-NEXT: nn.layer_norm(%x) {epsilon = 0.25}
// CHECK-NEXT: nn.mul({{.*}}, %gain)
// CHECK-NEXT: nn.add({{.*}}, %bias)
nn.graph @keras_layer_norm(%x: tensor<3x4xf32>, %gain: tensor<1x4xf32>, %bias: tensor<1x4xf32>) {
  %epsilon = nn.constant 0.25 : tensor<1x1xf32>
  %one = nn.constant 1.0 : tensor<1x1xf32>
  %mean = nn.reduce(%x) {combine = "mean", axes = [1]} : tensor<3x1xf32>
  %c = nn.sub(%x, %mean) : tensor<3x4xf32>
  %square = nn.mul(%c, %c) : tensor<3x4xf32>
  %variance = nn.reduce(%square) {combine = "mean", axes = [1]} : tensor<3x1xf32>
  %safe = nn.add(%variance, %epsilon) : tensor<3x1xf32>
  %root = nn.sqrt(%safe) : tensor<3x1xf32>
  %inverse = nn.div(%one, %root) : tensor<3x1xf32>
  %k = nn.mul(%inverse, %gain) : tensor<3x4xf32>
  %a = nn.mul(%x, %k) : tensor<3x4xf32>
  %b = nn.mul(%mean, %k) : tensor<3x4xf32>
  %shift = nn.sub(%bias, %b) : tensor<3x4xf32>
  %y = nn.add(%a, %shift) : tensor<3x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_mean_that_broadcasts_along_the_other_axis
// CHECK-NOT: nn.layer_norm
nn.graph @a_mean_that_broadcasts_along_the_other_axis(%x: tensor<4x4xf32>) {
  %square = nn.mul(%x, %x) : tensor<4x4xf32>
  %power = nn.reduce(%square) {combine = "mean", axes = [1]} : tensor<4x1xf32>
  %row = nn.reshape(%power) : tensor<1x4xf32>
  %root = nn.sqrt(%row) : tensor<1x4xf32>
  %y = nn.div(%x, %root) : tensor<4x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @gelu_and_a_lookalike
// CHECK: %y = nn.gelu(%x)
// CHECK-NOT: nn.gelu
nn.graph @gelu_and_a_lookalike(%x: tensor<4xf32>) {
  %root = nn.constant 1.4142135 : tensor<1xf32>
  %one = nn.constant 1.0 : tensor<1xf32>
  %half = nn.constant 0.5 : tensor<1xf32>
  %a = nn.div(%x, %root) : tensor<4xf32>
  %e = nn.erf(%a) : tensor<4xf32>
  %gate = nn.add(%e, %one) : tensor<4xf32>
  %m = nn.mul(%x, %gate) : tensor<4xf32>
  %y = nn.mul(%m, %half) : tensor<4xf32>
  %n = nn.mul(%a, %gate) : tensor<4xf32>
  %z = nn.mul(%n, %half) : tensor<4xf32>
  nn.yield(%y, %z)
}

// CHECK-LABEL: @tanh_form
// CHECK-NEXT: nn.gelu(%x) {form = "tanh"}
nn.graph @tanh_form(%x: tensor<4xf32>) {
  %k = nn.constant 0.7978846 : tensor<1xf32>
  %c = nn.constant 0.044715 : tensor<1xf32>
  %one = nn.constant 1.0 : tensor<1xf32>
  %half = nn.constant 0.5 : tensor<1xf32>
  %a = nn.mul(%x, %c) : tensor<4xf32>
  %b = nn.mul(%a, %x) : tensor<4xf32>
  %d = nn.add(%b, %one) : tensor<4xf32>
  %e = nn.mul(%x, %k) : tensor<4xf32>
  %f = nn.mul(%e, %d) : tensor<4xf32>
  %t = nn.tanh(%f) : tensor<4xf32>
  %gate = nn.add(%t, %one) : tensor<4xf32>
  %h = nn.mul(%x, %half) : tensor<4xf32>
  %y = nn.mul(%h, %gate) : tensor<4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @softmax
// CHECK-NEXT: nn.softmax(%x) {axis = 0}
nn.graph @softmax(%x: tensor<3x4xf32>) {
  %peak = nn.reduce(%x) {combine = "max", axes = [0]} : tensor<1x4xf32>
  %d = nn.sub(%x, %peak) : tensor<3x4xf32>
  %e = nn.exp(%d) : tensor<3x4xf32>
  %total = nn.reduce(%e) {combine = "sum", axes = [0]} : tensor<1x4xf32>
  %y = nn.div(%e, %total) : tensor<3x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @attention_as_in_bert
// CHECK-NEXT: %[[KEY:.*]] = nn.transpose(%k) {perm = [0, 2, 1]}
// CHECK-NEXT: nn.attention(%q, %[[KEY]], %v, %mask) {scale = 0.5}
nn.graph @attention_as_in_bert(%q: tensor<2x3x4xf32>, %k: tensor<2x4x5xf32>, %v: tensor<2x5x4xf32>, %mask: tensor<1x1x5xf32>) {
  %two = nn.constant 2.0 : tensor<1x1x1xf32>
  %s = nn.matmul(%q, %k) : tensor<2x3x5xf32>
  %t = nn.div(%s, %two) : tensor<2x3x5xf32>
  %u = nn.add(%mask, %t) : tensor<2x3x5xf32>
  %p = nn.softmax(%u) {axis = 2} : tensor<2x3x5xf32>
  %y = nn.matmul(%p, %v) : tensor<2x3x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @attention_as_in_gpt2
// CHECK: %[[MASK:.*]] = nn.select(%causal,
// CHECK: nn.attention(%q, {{.*}}, %v, %[[MASK]]) :
nn.graph @attention_as_in_gpt2(%q: tensor<3x4xf32>, %k: tensor<4x5xf32>, %v: tensor<5x4xf32>, %causal: tensor<3x5xi1>) {
  %least = nn.constant -3.4028235e38 : tensor<1x1xf32>
  %s = nn.matmul(%q, %k) : tensor<3x5xf32>
  %u = nn.select(%causal, %s, %least) : tensor<3x5xf32>
  %p = nn.softmax(%u) {axis = 1} : tensor<3x5xf32>
  %y = nn.matmul(%p, %v) : tensor<3x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @attention_as_pytorch_exports_it
// CHECK: nn.attention(%q, {{.*}}, %v, %mask) {scale = 0.25}
// CHECK: nn.select
nn.graph @attention_as_pytorch_exports_it(%q: tensor<3x4xf32>, %k: tensor<4x5xf32>, %v: tensor<5x4xf32>) {
  %half = nn.constant 0.5 : tensor<1x1xf32>
  %zero = nn.constant 0.0 : tensor<1x1xf32>
  %mask = nn.constant [0.0, -inf, 0.0] : tensor<3x1xf32>
  %a = nn.mul(%q, %half) : tensor<3x4xf32>
  %b = nn.mul(%k, %half) : tensor<4x5xf32>
  %s = nn.matmul(%a, %b) : tensor<3x5xf32>
  %u = nn.add(%s, %mask) : tensor<3x5xf32>
  %p = nn.softmax(%u) {axis = 1} : tensor<3x5xf32>
  %fine = nn.equal(%p, %p) : tensor<3x5xi1>
  %safe = nn.select(%fine, %p, %zero) : tensor<3x5xf32>
  %y = nn.matmul(%safe, %v) : tensor<3x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @weights_that_are_wanted_or_along_another_axis
// CHECK-NOT: nn.attention
nn.graph @weights_that_are_wanted_or_along_another_axis(%q: tensor<4x4xf32>) {
  %s = nn.matmul(%q, %q) : tensor<4x4xf32>
  %p = nn.softmax(%s) {axis = 1} : tensor<4x4xf32>
  %y = nn.matmul(%p, %q) : tensor<4x4xf32>
  %t = nn.matmul(%q, %q) : tensor<4x4xf32>
  %r = nn.softmax(%t) {axis = 0} : tensor<4x4xf32>
  %z = nn.matmul(%r, %q) : tensor<4x4xf32>
  nn.yield(%y, %p, %z)
}

// CHECK-LABEL: @a_packed_matrix_is_read_as_it_is
// CHECK-NOT: nn.iota
// CHECK: nn.packed_matmul(%x,{{.*}} : tensor<2x128xf32>
// CHECK-NEXT: nn.packed_gather(%ids,{{.*}} : tensor<3x32xf32>
nn.graph @a_packed_matrix_is_read_as_it_is(%x: tensor<2x32xf32>, %ids: tensor<3xi8>) {
  %codes = nn.constant 3 : tensor<128x16xu8>
  %scales = nn.constant 0.5 : tensor<128x1xf16>
  %all = nn.iota : tensor<128xi64>
  %matrix = nn.packed_gather(%all, %codes, %scales) : tensor<128x32xf32>
  %w = nn.transpose(%matrix) {perm = [1, 0]} : tensor<32x128xf32>
  %y = nn.matmul(%x, %w) : tensor<2x128xf32>
  %rows = nn.gather(%matrix, %ids) {axis = 0} : tensor<3x32xf32>
  nn.yield(%y, %rows)
}

// CHECK-LABEL: @not_a_product_across_its_blocks
// CHECK-NOT: nn.packed_matmul
// CHECK: nn.matmul
nn.graph @not_a_product_across_its_blocks(%x: tensor<2x64xf32>) {
  %codes = nn.constant 3 : tensor<64x16xu8>
  %scales = nn.constant 0.5 : tensor<64x1xf16>
  %all = nn.iota : tensor<64xi64>
  %matrix = nn.packed_gather(%all, %codes, %scales) : tensor<64x32xf32>
  %y = nn.matmul(%x, %matrix) : tensor<2x32xf32>
  nn.yield(%y)
}
