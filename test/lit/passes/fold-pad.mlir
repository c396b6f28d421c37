// RUN: intarsia-opt %s -p fold-pad | filecheck %s

// CHECK-LABEL: @convolution_and_average
// CHECK: nn.conv(%x, %w) {layout = "nhwc", before = [1, 0], after = [1, 2]}
// CHECK-NEXT: nn.pool(%x) {{.*}} after = [1, 2], count_padding = true}
nn.graph @convolution_and_average(%x: tensor<1x3x3x1xf32>, %w: tensor<1x2x2x1xf32>) {
  %p = nn.pad(%x) {before = [0, 0, 0, 0], after = [0, 1, 2, 0]} : tensor<1x4x5x1xf32>
  %y = nn.conv(%p, %w) {layout = "nhwc", before = [1, 0]} : tensor<1x4x4x1xf32>
  %z = nn.pool(%p) {combine = "average", layout = "nhwc", kernel = [2, 2]} : tensor<1x3x4x1xf32>
  nn.yield(%y, %z)
}

// CHECK-LABEL: @maximum_only_after_a_relu
// CHECK: nn.pool(%p)
// CHECK: nn.pool(%relu) {{.*}} before = [1, 1]}
nn.graph @maximum_only_after_a_relu(%x: tensor<1x1x3x3xf32>) {
  %p = nn.pad(%x) {before = [0, 0, 1, 1], after = [0, 0, 0, 0]} : tensor<1x1x4x4xf32>
  %y = nn.pool(%p) {combine = "max", layout = "nchw", kernel = [2, 2]} : tensor<1x1x3x3xf32>
  %relu = nn.clamp(%x) {low = 0.0} : tensor<1x1x3x3xf32>
  %q = nn.pad(%relu) {before = [0, 0, 1, 1], after = [0, 0, 0, 0]} : tensor<1x1x4x4xf32>
  %z = nn.pool(%q) {combine = "max", layout = "nchw", kernel = [2, 2]} : tensor<1x1x3x3xf32>
  nn.yield(%y, %z)
}

// CHECK-LABEL: @only_the_zero_point_stands_for_zero
// CHECK: nn.conv(%zero, %w)
// CHECK: nn.conv(%x, %w)
nn.graph @only_the_zero_point_stands_for_zero(%x: tensor<1x2x2x1xi8, scale 0.5, zero 3>, %w: tensor<1x2x2x1xi8, scale 1.0, zero 0>) {
  %zero = nn.pad(%x) {before = [0, 1, 0, 0], after = [0, 0, 0, 0]} : tensor<1x3x2x1xi8, scale 0.5, zero 3>
  %y = nn.conv(%zero, %w) {layout = "nhwc"} : tensor<1x2x1x1xi32>
  %three = nn.pad(%x) {before = [0, 1, 0, 0], after = [0, 0, 0, 0], fill = 3} : tensor<1x3x2x1xi8, scale 0.5, zero 3>
  %z = nn.conv(%three, %w) {layout = "nhwc"} : tensor<1x2x1x1xi32>
  nn.yield(%y, %z)
}

// CHECK-LABEL: @channels_reflection_and_uncounted_padding_stay
// CHECK-COUNT-3: nn.pad
nn.graph @channels_reflection_and_uncounted_padding_stay(%x: tensor<1x2x2x1xf32>) {
  %a = nn.pad(%x) {before = [0, 0, 0, 1], after = [0, 0, 0, 0]} : tensor<1x2x2x2xf32>
  %b = nn.pad(%x) {before = [0, 1, 0, 0], after = [0, 0, 0, 0], mode = "reflect"} : tensor<1x3x2x1xf32>
  %c = nn.pad(%x) {before = [0, 1, 0, 0], after = [0, 0, 0, 0]} : tensor<1x3x2x1xf32>
  %d = nn.pool(%a) {combine = "average", layout = "nhwc", kernel = [2, 2]} : tensor<1x1x1x2xf32>
  %e = nn.pool(%b) {combine = "average", layout = "nhwc", kernel = [2, 2]} : tensor<1x2x1x1xf32>
  %f = nn.pool(%c) {combine = "average", layout = "nhwc", kernel = [2, 2], after = [1, 0]} : tensor<1x3x1x1xf32>
  nn.yield(%d, %e, %f)
}

// CHECK-LABEL: @through_the_rescale_that_widens_16_bits
// CHECK-NEXT: %[[W:.*]] = nn.rescale(%x)
// CHECK-NEXT: nn.conv(%[[W]], %w) {layout = "nhwc", before = [0, 2]}
nn.graph @through_the_rescale_that_widens_16_bits(%x: tensor<1x1x4x1xi16, scale 1.0, zero 7>, %w: tensor<1x1x3x1xi32>) {
  %p = nn.pad(%x) {before = [0, 0, 2, 0], after = [0, 0, 0, 0], fill = 7} : tensor<1x1x6x1xi16, scale 1.0, zero 7>
  %wide = nn.rescale(%p) {multipliers = [2], shifts = [1], rounding = "single"} : tensor<1x1x6x1xi32>
  %y = nn.conv(%wide, %w) {layout = "nhwc"} : tensor<1x1x4x1xi32>
  nn.yield(%y)
}
