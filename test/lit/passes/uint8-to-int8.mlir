// RUN: intarsia-opt %s -p uint8-to-int8 | filecheck %s

// CHECK-LABEL: @converts_only_at_the_boundary
// CHECK-NEXT: nn.rescale(%x) {{.*}} : tensor<1x2xi8, scale 0.5, zero -28>
// CHECK-NEXT: nn.constant [-128, 0, 2, 127] : tensor<2x2xi8, scale 0.25, zero 2>
// CHECK-NEXT: nn.matmul
// CHECK-NEXT: nn.rescale{{.*}} : tensor<1x2xi8, scale 1.0, zero -118> loc("fc")
// CHECK-NEXT: nn.clamp{{.*}} {low = -118, high = 72}
// CHECK-NEXT: nn.pad{{.*}} fill = -118}
// CHECK-NEXT: nn.rescale{{.*}} : tensor<1x3xu8, scale 1.0, zero 10>
// CHECK-NEXT: nn.yield
nn.graph @converts_only_at_the_boundary(%x: tensor<1x2xu8, scale 0.5, zero 100>) {
  %w = nn.constant [0, 128, 130, 255] : tensor<2x2xu8, scale 0.25, zero 130>
  %sum = nn.matmul(%x, %w) : tensor<1x2xi32>
  %q = nn.rescale(%sum) {multipliers = [1073741824], shifts = [33], rounding = "double"} : tensor<1x2xu8, scale 1.0, zero 10> loc("fc")
  %c = nn.clamp(%q) {low = 10, high = 200} : tensor<1x2xu8, scale 1.0, zero 10>
  %y = nn.pad(%c) {before = [0, 1], after = [0, 0], fill = 10} : tensor<1x3xu8, scale 1.0, zero 10>
  nn.yield(%y)
}

// CHECK-LABEL: @an_average_keeps_its_rounding
// CHECK: nn.pool{{.*}} offset = 128} : tensor<1x1x1x1xi8
nn.graph @an_average_keeps_its_rounding(%x: tensor<1x2x2x1xu8, scale 0.5, zero 0>) {
  %y = nn.pool(%x) {combine = "average", layout = "nhwc", kernel = [2, 2]} : tensor<1x1x1x1xu8, scale 0.5, zero 0>
  nn.yield(%y)
}

// CHECK-LABEL: @lossless_rescales_cancel
// CHECK-NEXT: nn.yield(%x)
nn.graph @lossless_rescales_cancel(%x: tensor<4xi8, scale 0.5, zero 0>) {
  %u = nn.rescale(%x) {multipliers = [1073741824], shifts = [30], rounding = "double"} : tensor<4xu8, scale 0.5, zero 128>
  %y = nn.rescale(%u) {multipliers = [2], shifts = [1], rounding = "single"} : tensor<4xi8, scale 0.5, zero 0>
  nn.yield(%y)
}

// CHECK-LABEL: @a_rescale_that_saturates_stays
// CHECK-NEXT: nn.rescale(%x) {{.*}} : tensor<4xi8, scale 0.5, zero -128>
// CHECK-NEXT: nn.rescale{{.*}} : tensor<4xi8, scale 0.5, zero 0>
nn.graph @a_rescale_that_saturates_stays(%x: tensor<4xi8, scale 0.5, zero 0>) {
  %u = nn.rescale(%x) {multipliers = [2], shifts = [1], rounding = "single"} : tensor<4xu8, scale 0.5, zero 0>
  %y = nn.rescale(%u) {multipliers = [2], shifts = [1], rounding = "single"} : tensor<4xi8, scale 0.5, zero 0>
  nn.yield(%y)
}

// CHECK-LABEL: @plain_bytes_stay
// CHECK-NEXT: nn.clamp(%x) {low = 10} : tensor<4xu8>
// CHECK-NEXT: nn.yield
nn.graph @plain_bytes_stay(%x: tensor<4xu8>) {
  %y = nn.clamp(%x) {low = 10} : tensor<4xu8>
  nn.yield(%y)
}

// Bytes that are only dequantized are left alone: no integer op would gain.
// CHECK-LABEL: @only_dequantized
// CHECK-NEXT:  nn.cast(%x) : tensor<4xu8, scale 0.5, zero 3>
// CHECK-NEXT:  nn.dequantize
nn.graph @only_dequantized(%x: tensor<4xu8>) {
  %scaled = nn.cast(%x) : tensor<4xu8, scale 0.5, zero 3>
  %y = nn.dequantize(%scaled) : tensor<4xf32>
  nn.yield(%y)
}
