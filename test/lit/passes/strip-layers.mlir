// RUN: intarsia-opt %s -p 'strip-layers{budget=3000}' | filecheck %s

// The 3,072 bytes between the layers become two strips, which both compute the two rows where they meet.
// CHECK-LABEL: @two_strips
// CHECK-SAME: extra_macs = 192
// CHECK: nn.slice(%x) {starts = [0, 0, 0, 0], sizes = [1, 5, 8, 1]
// CHECK-NEXT: nn.conv
// CHECK-NEXT: %[[TOP:.*]] = nn.conv({{.*}}before = [1, 1], after = [0, 1]} : tensor<1x4x8x1xf32>
// CHECK-NEXT: nn.slice(%x) {starts = [0, 3, 0, 0], sizes = [1, 5, 8, 1]
// CHECK-NEXT: nn.conv
// CHECK-NEXT: %[[BOTTOM:.*]] = nn.conv({{.*}}before = [0, 1], after = [1, 1]} : tensor<1x4x8x1xf32>
// CHECK-NEXT: nn.concat(%[[TOP]], %[[BOTTOM]]) {axis = 1}
nn.graph @two_strips(%x: tensor<1x8x8x1xf32>) {
  %widen = nn.constant 1.0 : tensor<12x1x1x1xf32>
  %narrow = nn.constant 1.0 : tensor<1x3x3x12xf32>
  %a = nn.conv(%x, %widen) {layout = "nhwc"} : tensor<1x8x8x12xf32>
  %y = nn.conv(%a, %narrow) {layout = "nhwc", before = [1, 1], after = [1, 1]} : tensor<1x8x8x1xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @what_fits_stays
// CHECK-NOT: nn.slice
nn.graph @what_fits_stays(%x: tensor<1x8x8x1xf32>) {
  %w = nn.constant 1.0 : tensor<1x1x1x1xf32>
  %a = nn.conv(%x, %w) {layout = "nhwc"} : tensor<1x8x8x1xf32>
  %y = nn.conv(%a, %w) {layout = "nhwc"} : tensor<1x8x8x1xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_value_that_is_wanted_whole_stays
// CHECK-NOT: nn.slice
nn.graph @a_value_that_is_wanted_whole_stays(%x: tensor<1x8x8x1xf32>) {
  %widen = nn.constant 1.0 : tensor<16x1x1x1xf32>
  %narrow = nn.constant 1.0 : tensor<1x1x1x16xf32>
  %a = nn.conv(%x, %widen) {layout = "nhwc"} : tensor<1x8x8x16xf32>
  %y = nn.conv(%a, %narrow) {layout = "nhwc"} : tensor<1x8x8x1xf32>
  nn.yield(%y, %a)
}
