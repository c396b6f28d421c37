// RUN: intarsia-opt %s -p convert-nn-to-dsp | filecheck %s

// CHECK-LABEL: @a_layer_keeps_its_rescale
// CHECK-NEXT: dsp.product(%x) {{.*}}lanes = 32, multiply = "i8_dot", tile = [8, 2], block_rows = 8}
// CHECK: nn.conv
// CHECK-NEXT: nn.rescale
// CHECK-NEXT: nn.yield
nn.graph @a_layer_keeps_its_rescale(%x: tensor<1x8x8x16xi8, scale 0.5, zero 3>) {
  %w = nn.constant 3 : tensor<64x3x3x16xi8, scale 0.5, zero 0>
  %sums = nn.conv(%x, %w) {layout = "nhwc"} : tensor<1x6x6x64xi32>
  %y = nn.rescale(%sums) {multipliers = [5], shifts = [9], rounding = "double"} : tensor<1x6x6x64xi8, scale 1.0, zero 0>
  nn.yield(%y)
}

// CHECK-LABEL: @weights_of_nine_bits_are_multiplied_as_halfwords
// CHECK-NEXT: dsp.product(%x) {{.*}}multiply = "i16", tile = [1, 4]
nn.graph @weights_of_nine_bits_are_multiplied_as_halfwords(%x: tensor<1x40xu8, scale 0.5, zero 3>) {
  %w = nn.constant 255 : tensor<40x128xu8, scale 0.5, zero 100>
  %y = nn.matmul(%x, %w) : tensor<1x128xi32>
  nn.yield(%y)
}

// CHECK-LABEL: @few_outputs_share_a_vector
// CHECK-NEXT: dsp.product(%x) {{.*}}multiply = "u8_dot", tile = [8, 1], pixels = 4
nn.graph @few_outputs_share_a_vector(%x: tensor<1x18x18x3xu8, scale 0.5, zero 3>) {
  %w = nn.constant 1 : tensor<8x3x3x3xi8, scale 0.5, zero 0>
  %y = nn.conv(%x, %w) {layout = "nhwc"} : tensor<1x16x16x8xi32>
  nn.yield(%y)
}

// CHECK-LABEL: @each_filter_reads_16_bit_samples_and_makes_32_at_once
// CHECK-NEXT: dsp.product(%x) {{.*}}multiply = "i16", {{.*}}pixels = 32
// CHECK: dsp.product(%x)
// CHECK-NOT: dsp.map
nn.graph @each_filter_reads_16_bit_samples_and_makes_32_at_once(%x: tensor<1x1x1087x1xi16, scale 0.5, zero 0>) {
  %low = nn.constant 512 : tensor<1x1x64x1xi32>
  %high = nn.constant -512 : tensor<1x1x64x1xi32>
  %wide = nn.rescale(%x) {multipliers = [2], shifts = [1], rounding = "single"} : tensor<1x1x1087x1xi32>
  %a = nn.conv(%wide, %low) {layout = "nhwc"} : tensor<1x1x1024x1xi32>
  %b = nn.conv(%wide, %high) {layout = "nhwc"} : tensor<1x1x1024x1xi32>
  nn.yield(%a, %b)
}

// CHECK-LABEL: @depthwise_images_and_signals
// CHECK-NEXT: dsp.depthwise(%image)
// CHECK: dsp.product(%signal) {{.*}}pixels = 10
nn.graph @depthwise_images_and_signals(%image: tensor<1x6x6x3xi8>, %signal: tensor<1x1x108x3xi8>) {
  %square = nn.constant 1 : tensor<3x3x3x1xi8>
  %line = nn.constant 1 : tensor<3x1x9x1xi8>
  %a = nn.conv(%image, %square) {layout = "nhwc", groups = 3} : tensor<1x4x4x3xi32>
  %b = nn.conv(%signal, %line) {layout = "nhwc", groups = 3} : tensor<1x1x100x3xi32>
  nn.yield(%a, %b)
}

// CHECK-LABEL: @a_resize_permutes_bytes_while_they_are_near
// CHECK-NEXT: dsp.resize(%x) {lanes = 32}
// CHECK: dsp.resize(%x) {lanes = 32, windows = 2}
// CHECK: dsp.map(%x)
nn.graph @a_resize_permutes_bytes_while_they_are_near(%x: tensor<1x4x600x3xi8>) {
  %a = nn.resize(%x) {layout = "nhwc", size = [2, 300], mode = "bilinear_q10", coordinates = "half_pixel"} : tensor<1x2x300x3xi8>
  %b = nn.resize(%x) {layout = "nhwc", size = [2, 100], mode = "nearest", coordinates = "half_pixel"} : tensor<1x2x100x3xi8>
  %c = nn.resize(%x) {layout = "nhwc", size = [2, 20], mode = "nearest", coordinates = "half_pixel"} : tensor<1x2x20x3xi8>
  nn.yield(%a, %b, %c)
}

// CHECK-LABEL: @bytes_are_added_in_words
// CHECK-NEXT: dsp.map(%x)
// CHECK: nn.add{{.*}} : tensor<64xi32>
// CHECK-NEXT: nn.cast{{.*}} : tensor<64xu8>
nn.graph @bytes_are_added_in_words(%x: tensor<64xu8>) {
  %y = nn.add(%x, %x) : tensor<64xu8>
  nn.yield(%y)
}

// CHECK-LABEL: @what_has_no_vector_form_runs_on_the_scalar_core
// CHECK-NEXT: dsp.product(%x)
// CHECK: dsp.loops
// CHECK-NEXT: nn.div
// CHECK: dsp.sweep
// CHECK: dsp.loops
// CHECK-NEXT: nn.transpose
nn.graph @what_has_no_vector_form_runs_on_the_scalar_core(%x: tensor<4x8xi8>, %d: tensor<4x40xi32>) {
  %w = nn.constant 1 : tensor<8x40xi8>
  %sums = nn.matmul(%x, %w) : tensor<4x40xi32>
  %q = nn.div(%sums, %d) : tensor<4x40xi32>
  %most = nn.reduce(%q) {combine = "max", axes = [1]} : tensor<4x1xi32>
  %t = nn.transpose(%q) {perm = [1, 0]} : tensor<40x4xi32>
  nn.yield(%most, %t)
}

// CHECK-LABEL: @another_backend
// CHECK-NEXT: nn.abs
host.region @another_backend(%x: tensor<4xi32>) with {backend = "cpu"} {
  %y = nn.abs(%x) : tensor<4xi32>
  nn.yield(%y)
}
