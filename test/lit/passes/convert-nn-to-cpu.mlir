// RUN: intarsia-opt %s -p convert-nn-to-cpu | filecheck %s
// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{target="aarch64" cpu="cortex-a76"}' | filecheck %s --check-prefix NEON

// A product with its residual and activation is one kernel. It may overwrite the residual, and never its rows.
// CHECK-LABEL: @product
// CHECK-NEXT:  cpu.matmul(%x, %residual) {in_place = 1, lanes = 8, fused = true, parallel = true, tile = [6, 2]
// CHECK:         nn.matmul
// CHECK-NEXT:    nn.add
// CHECK-NEXT:    nn.clamp
// NEON-LABEL:  @product
// NEON-NEXT:   cpu.matmul(%x, %residual) {in_place = 1, fused = true, fixed_point = true, parallel = true, tile = [6, 4]
nn.graph @product(%x: tensor<120x64xf32>, %residual: tensor<120x64xf32>) {
  %w = nn.constant 0.5 : tensor<64x64xf32>
  %product = nn.matmul(%x, %w) : tensor<120x64xf32>
  %sum = nn.add(%product, %residual) : tensor<120x64xf32>
  %y = nn.clamp(%sum) {low = 0.0} : tensor<120x64xf32>
  nn.yield(%y)
}

// Too little work for threads, and one row, whose tile is as wide as the registers allow.
// CHECK-LABEL: @vector
// CHECK-NEXT:  cpu.matmul(%x) {lanes = 8, fused = true, narrow_weights = true, tile = [1, 8]
nn.graph @vector(%x: tensor<1x16xf32>) {
  %w = nn.constant 0.5 : tensor<16x64xf32>
  %y = nn.matmul(%x, %w) : tensor<1x64xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @winograd
// CHECK-NEXT:  cpu.winograd(%x) {{.*}} patch = 4
nn.graph @winograd(%x: tensor<1x30x30x64xf32>) {
  %w = nn.constant 0.5 : tensor<64x3x3x64xf32>
  %y = nn.conv(%x, %w) {layout = "nhwc"} : tensor<1x28x28x64xf32>
  nn.yield(%y)
}

// Not with a stride, nor with a weight that its transform would turn into NaN.
// CHECK-LABEL: @no_winograd
// CHECK-NOT:   cpu.winograd
nn.graph @no_winograd(%x: tensor<1x30x30x64xf32>) {
  %w = nn.constant 0.5 : tensor<64x3x3x64xf32>
  %infinite = nn.constant inf : tensor<64x3x3x64xf32>
  %y = nn.conv(%x, %w) {layout = "nhwc", strides = [2, 2]} : tensor<1x14x14x64xf32>
  %z = nn.conv(%x, %infinite) {layout = "nhwc"} : tensor<1x28x28x64xf32>
  nn.yield(%y, %z)
}

// The wide tensors of an inverted residual exist only a few rows at a time.
// CHECK-LABEL: @chain
// CHECK-NEXT:  cpu.chain(%x)
// CHECK-NEXT:    cpu.conv
// CHECK:         cpu.depthwise
// CHECK:         cpu.conv
// CHECK:           nn.add
nn.graph @chain(%x: tensor<1x56x56x24xf32>) {
  %expand = nn.constant 0.5 : tensor<144x1x1x24xf32>
  %filter = nn.constant 0.5 : tensor<144x3x3x1xf32>
  %project = nn.constant 0.5 : tensor<24x1x1x144xf32>
  %wide = nn.conv(%x, %expand) {layout = "nhwc"} : tensor<1x56x56x144xf32>
  %seen = nn.conv(%wide, %filter) {layout = "nhwc", before = [1, 1], after = [1, 1], groups = 144} : tensor<1x56x56x144xf32>
  %narrow = nn.conv(%seen, %project) {layout = "nhwc"} : tensor<1x56x56x24xf32>
  %y = nn.add(%narrow, %x) : tensor<1x56x56x24xf32>
  nn.yield(%y)
}

// A tensor that is also an output ends a chain, and the next one copies it into a ring.
// CHECK-LABEL: @no_chain
// CHECK-NEXT:  cpu.matmul(%x)
// CHECK:       cpu.chain
// CHECK-NEXT:    cpu.map
// CHECK:         cpu.depthwise
nn.graph @no_chain(%x: tensor<1x56x56x24xf32>) {
  %expand = nn.constant 0.5 : tensor<144x1x1x24xf32>
  %filter = nn.constant 0.5 : tensor<144x3x3x1xf32>
  %wide = nn.conv(%x, %expand) {layout = "nhwc"} : tensor<1x56x56x144xf32>
  %y = nn.conv(%wide, %filter) {layout = "nhwc", groups = 144} : tensor<1x54x54x144xf32>
  nn.yield(%wide, %y)
}

// Pairs of small weights cannot saturate 16 bits, so bytes are multiplied. Pairs of large ones can.
// CHECK-LABEL: @integers
// CHECK-NEXT:  cpu.matmul(%x) {{.*}} multiply = "u8_pairs"
// CHECK:       cpu.matmul(%x) {{.*}} multiply = "i16"
// NEON-LABEL:  @integers
// NEON-NEXT:   cpu.matmul(%x) {{.*}} multiply = "i8_dot"
// NEON:        cpu.matmul(%x) {{.*}} multiply = "i8_dot"
nn.graph @integers(%x: tensor<60x128xi8, scale 0.5, zero 3>) {
  %small = nn.constant 64 : tensor<128x64xi8, scale 0.5, zero 0>
  %large = nn.constant 65 : tensor<128x64xi8, scale 0.5, zero 0>
  %y = nn.matmul(%x, %small) : tensor<60x64xi32>
  %z = nn.matmul(%x, %large) : tensor<60x64xi32>
  nn.yield(%y, %z)
}

// Attention reads and writes through the transposes around it.
// CHECK-LABEL: @attention
// CHECK-NEXT:  cpu.attention(%x)
// CHECK-NEXT:    nn.transpose
// CHECK-NEXT:    nn.transpose
// CHECK-NEXT:    nn.attention
// CHECK-NEXT:    nn.transpose
nn.graph @attention(%x: tensor<32x4x16xf32>) {
  %heads = nn.transpose(%x) {perm = [1, 0, 2]} : tensor<4x32x16xf32>
  %mixed = nn.attention(%heads, %heads, %heads) : tensor<4x32x16xf32>
  %y = nn.transpose(%mixed) {perm = [1, 0, 2]} : tensor<32x4x16xf32>
  nn.yield(%y)
}

// Short rows are swept side by side. What has no vector form gets loops, and a reshape no code.
// CHECK-LABEL: @others
// CHECK-NEXT:  cpu.sweep(%x) {{.*}} direction = "across"
// CHECK:       cpu.loops
// CHECK:         nn.yield
// CHECK-NEXT:  }
// CHECK-NEXT:  nn.reshape
nn.graph @others(%x: tensor<100x2xf32>) {
  %odds = nn.softmax(%x) {axis = 1} : tensor<100x2xf32>
  %sums = nn.accumulate(%x) {combine = "sum", axis = 0} : tensor<100x2xf32>
  %flat = nn.reshape(%sums) : tensor<200xf32>
  nn.yield(%odds, %flat)
}

// Arithmetic on float16 is done in float32. It is rounded for the floor and for the result, and not between ops.
// CHECK-LABEL: @halves
// CHECK:         nn.cast({{.*}}) : tensor<8x16xf32>
// CHECK:         %[[PRODUCT:.*]] = nn.matmul({{.*}}) : tensor<8x16xf32>
// CHECK-NEXT:    nn.sin(%[[PRODUCT]]) : tensor<8x16xf32>
// CHECK-NEXT:    nn.cast({{.*}}) : tensor<8x16xf16>
// CHECK:         %[[ROUNDED:.*]] = nn.cast({{.*}}) : tensor<8x16xf32>
// CHECK-NEXT:    nn.floor(%[[ROUNDED]])
nn.graph @halves(%x: tensor<8x16xf16>) {
  %w = nn.constant 0.5 : tensor<16x16xf16>
  %product = nn.matmul(%x, %w) : tensor<8x16xf16>
  %wave = nn.sin(%product) : tensor<8x16xf16>
  %y = nn.floor(%wave) : tensor<8x16xf16>
  nn.yield(%y)
}

// A top-k ranks the results of the ops before it, which never reach memory.
// CHECK-LABEL: @ranking
// CHECK-NEXT:  cpu.sweep(%x, %rows)
// CHECK-NEXT:    nn.gather
// CHECK-NEXT:    nn.log
// CHECK-NEXT:    nn.top_k
nn.graph @ranking(%x: tensor<9x100xf32>, %rows: tensor<2xi64>) {
  %chosen = nn.gather(%x, %rows) {axis = 0} : tensor<2x100xf32>
  %scores = nn.log(%chosen) : tensor<2x100xf32>
  %best = nn.top_k(%scores) {k = 3} : tensor<2x3xi64>
  nn.yield(%best)
}

// The windows of a signal slide over one gathered stretch of it, whatever its bound.
// CHECK-LABEL: @signal
// CHECK-NEXT:  cpu.matmul(%x) {{.*}}slides = true
nn.graph @signal(%x: tensor<1x1x(n[1, 100000])x8xf32>) {
  %w = nn.constant 0.5 : tensor<32x1x3x8xf32>
  %y = nn.conv(%x, %w) {layout = "nhwc", before = [0, 1], after = [0, 1]} : tensor<1x1x(n[1, 100000])x32xf32>
  nn.yield(%y)
}

// With more channels, Winograd's transforms pay. They read through the ops before them.
// CHECK-LABEL: @long_signal
// CHECK-NEXT:  cpu.winograd_1d(%x)
// CHECK:         nn.sin
// CHECK:         nn.conv
nn.graph @long_signal(%x: tensor<1x1x4012x64xf32>) {
  %w = nn.constant 0.5 : tensor<64x1x7x64xf32>
  %s = nn.sin(%x) : tensor<1x1x4012x64xf32>
  %y = nn.conv(%s, %w) {layout = "nhwc", dilations = [1, 2]} : tensor<1x1x4000x64xf32>
  nn.yield(%y)
}

// A short signal's weights are not worth twice their room.
// CHECK-LABEL: @short_signal
// CHECK-NEXT:  cpu.matmul(%x)
nn.graph @short_signal(%x: tensor<1x1x106x64xf32>) {
  %w = nn.constant 0.5 : tensor<64x1x7x64xf32>
  %y = nn.conv(%x, %w) {layout = "nhwc"} : tensor<1x1x100x64xf32>
  nn.yield(%y)
}

// Three output channels would leave most lanes empty, so the lanes run along the width.
// CHECK-LABEL: @few_outputs
// CHECK-NEXT:  cpu.planar(%x) {{.*}}vectors = 3
nn.graph @few_outputs(%x: tensor<1x20x100x16xf32>) {
  %w = nn.constant 0.5 : tensor<3x5x5x16xf32>
  %y = nn.conv(%x, %w) {layout = "nhwc"} : tensor<1x16x96x3xf32>
  nn.yield(%y)
}

// Not with a stride across, nor with rows that are too short to fill the lanes.
// CHECK-LABEL: @not_planar
// CHECK-NOT:   cpu.planar
nn.graph @not_planar(%x: tensor<1x20x100x16xf32>, %narrow: tensor<1x20x9x16xf32>) {
  %w = nn.constant 0.5 : tensor<3x5x5x16xf32>
  %y = nn.conv(%x, %w) {layout = "nhwc", strides = [1, 2]} : tensor<1x16x48x3xf32>
  %z = nn.conv(%narrow, %w) {layout = "nhwc"} : tensor<1x16x5x3xf32>
  nn.yield(%y, %z)
}

// CHECK-LABEL: @another_backends_region_stays
// CHECK-NEXT:  nn.neg
host.region @another_backends_region_stays(%x: tensor<4xf32>) with {backend = "portable"} {
  %y = nn.neg(%x) : tensor<4xf32>
  nn.yield(%y)
}

// Pairs of pixels make a window of four taps, which Winograd takes along the row.
// CHECK-LABEL: @stem
// CHECK:       cpu.conv({{.*}}winograd = true
nn.graph @stem(%x: tensor<1x21x101x3xf32>) {
  %w = nn.constant 0.5 : tensor<64x7x7x3xf32>
  %y = nn.conv(%x, %w) {layout = "nhwc", strides = [2, 2]} : tensor<1x8x48x64xf32>
  nn.yield(%y)
}

// Only a ReLU is known to leave zeros.
// CHECK-LABEL: @zeros
// CHECK:       cpu.sparse(
// CHECK:       cpu.matmul(
nn.graph @zeros(%x: tensor<40x256xf32>) {
  %w = nn.constant 0.5 : tensor<256x256xf32>
  %r = nn.clamp(%x) {low = 0.0} : tensor<40x256xf32>
  %y = nn.matmul(%r, %w) : tensor<40x256xf32>
  %z = nn.matmul(%y, %w) : tensor<40x256xf32>
  nn.yield(%z)
}

// CHECK-LABEL: @small_image
// CHECK-NEXT:  cpu.small_depthwise(%x)
nn.graph @small_image(%x: tensor<1x7x7x64xf32>) {
  %w = nn.constant 0.5 : tensor<64x5x5x1xf32>
  %y = nn.conv(%x, %w) {layout = "nhwc", before = [2, 2], after = [2, 2], groups = 64} : tensor<1x7x7x64xf32>
  nn.yield(%y)
}
