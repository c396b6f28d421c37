// RUN: intarsia-opt %s -p 'convert-nn-to-npu{chip="u55-128"},convert-nn-to-npu' | filecheck %s

// The row and column that no window reaches are cut off, as TOSA wants.
// CHECK-LABEL: host.region @conv
// CHECK: npu.network({{.*}}) {chip = "u55-128"}
// CHECK: nn.conv
// CHECK: } tosa(%[[X:.*]]: tensor<1x4x4x1xi8>) {
// CHECK-NEXT: %[[CUT:.*]] = npu.slice(%[[X]]) {starts = [0, 0, 0, 0]} : tensor<1x3x3x1xi8>
// CHECK: %[[SUMS:.*]] = npu.conv2d(%[[CUT]], {{.*}}) {stride = [2, 2], pad = [0, 0, 0, 0], dilation = [1, 1], zeros = [3, 0]}
// CHECK-NEXT: %[[Y:.*]] = npu.rescale(%[[SUMS]]) {multipliers = [1073741824, 0], shifts = [35, 32], zeros = [0, -5], rounding = "double"}
// CHECK-NEXT: npu.clamp(%[[Y]]) {low = -5, high = 127}
host.region @conv(%x: tensor<1x4x4x1xi8, scale 0.5, zero 3>) with {backend = "npu", driver = "npu"} {
  %w = nn.constant [2, -3] : tensor<2x1x1x1xi8, scale 0.25>
  %s = nn.conv(%x, %w) {layout = "nhwc", strides = [2, 2]} : tensor<1x2x2x2xi32>
  %r = nn.rescale(%s) {multipliers = [1073741824, 0], shifts = [35, 31], rounding = "double", axis = 3} : tensor<1x2x2x2xi8, scale 4.0, zero -5>
  %y = nn.clamp(%r) {low = -5} : tensor<1x2x2x2xi8, scale 4.0, zero -5>
  nn.yield(%y)
}

// Constant weights make a convolution, and the reshape waits until after the rescale.
// CHECK-LABEL: host.region @dense
// CHECK: } tosa(
// CHECK-NEXT: npu.reshape({{.*}}) : tensor<1x1x3x1xi8>
// CHECK: npu.conv2d
// CHECK-NEXT: npu.rescale
// CHECK-NEXT: npu.reshape({{.*}}) : tensor<3x2xi8>
host.region @dense(%x: tensor<3x1xi8, scale 0.5>) with {backend = "npu", driver = "npu"} {
  %w = nn.constant [2, -3] : tensor<1x2xi8, scale 0.25>
  %s = nn.matmul(%x, %w) : tensor<3x2xi32>
  %y = nn.rescale(%s) {multipliers = [1073741824], shifts = [35], rounding = "single"} : tensor<3x2xi8, scale 4.0>
  nn.yield(%y)
}

// An average that was uint8 rounds as it did. One window has no stride.
// CHECK-LABEL: host.region @average
// CHECK: npu.avg_pool2d({{.*}}) {stride = [1, 1], pad = [0, 0, 0, 0], kernel = [5, 5], zero = -128}
host.region @average(%x: tensor<1x5x5x2xi8, scale 0.5>) with {backend = "npu", driver = "npu"} {
  %y = nn.pool(%x) {combine = "average", layout = "nhwc", kernel = [5, 5], strides = [5, 5], offset = 128} : tensor<1x1x1x2xi8, scale 0.5>
  nn.yield(%y)
}

// Each result is a tensor of its own.
// CHECK-LABEL: host.region @relabelled
// CHECK: } tosa(
// CHECK-NEXT: npu.identity
host.region @relabelled(%x: tensor<4xi8, scale 0.5>) with {backend = "npu", driver = "npu"} {
  %y = nn.cast(%x) : tensor<4xi8, scale 0.25>
  nn.yield(%y)
}

// CHECK-LABEL: host.region @elsewhere
// CHECK-NEXT: nn.exp
host.region @elsewhere(%x: tensor<4xf32>) with {backend = "cpu"} {
  %y = nn.exp(%x) : tensor<4xf32>
  nn.yield(%y)
}

// A mean over the pixels is a depthwise convolution of the bytes themselves, so they are never widened.
// CHECK-LABEL: host.region @mean
// CHECK: } tosa(%[[X:.*]]: tensor<1x2x3x4xi8>) {
// CHECK-NOT: npu.rescale
// CHECK: %[[SUMS:.*]] = npu.depthwise_conv2d(%[[X]], {{.*}}zeros = [3, 0]} : tensor<1x1x1x4xi32>
// CHECK-NEXT: npu.rescale(%[[SUMS]])
// A sum over the channels stays a reduction.
// CHECK-LABEL: host.region @channels
// CHECK-NOT: npu.depthwise_conv2d
// CHECK: npu.reduce_sum
host.region @mean(%x: tensor<1x2x3x4xi8, scale 0.5, zero 3>) with {backend = "npu", driver = "npu"} {
  %c = nn.rescale(%x) {multipliers = [1073741824], shifts = [30], rounding = "double"} : tensor<1x2x3x4xi32>
  %s = nn.reduce(%c) {combine = "sum", axes = [1, 2]} : tensor<1x1x1x4xi32>
  %y = nn.rescale(%s) {multipliers = [1431655765], shifts = [33], rounding = "double"} : tensor<1x1x1x4xi8, scale 0.5>
  nn.yield(%y)
}
host.region @channels(%x: tensor<1x2x3x4xi8, scale 0.5, zero 3>) with {backend = "npu", driver = "npu"} {
  %c = nn.rescale(%x) {multipliers = [1073741824], shifts = [30], rounding = "double"} : tensor<1x2x3x4xi32>
  %s = nn.reduce(%c) {combine = "sum", axes = [3]} : tensor<1x2x3x1xi32>
  nn.yield(%s)
}
