// RUN: intarsia-opt %s -p integer-ops | filecheck %s

// CHECK-LABEL: @layer_with_bias_and_clip
// CHECK: %[[W:.*]] = nn.constant [1, 3, 2, 4] : tensor<2x2xi8, axis 1, scale [0.25, 0.5], zero 0>
// CHECK-NEXT: %[[B:.*]] = nn.constant [8, -8] : tensor<2xi32>
// CHECK-NEXT: nn.matmul(%x, %[[W]], %[[B]]) : tensor<1x2xi32> loc("fc")
// CHECK-NEXT: nn.rescale{{.*}} shifts = [31, 30], rounding = "single", axis = 1}
// CHECK-NEXT: nn.clamp{{.*}} {low = -100, high = -76} {{.*}} loc("relu6")
// CHECK-NEXT: nn.yield
nn.graph @layer_with_bias_and_clip(%x: tensor<1x2xi8, scale 0.5, zero 3>) {
  %w = nn.constant [1, 2, 3, 4] : tensor<2x2xi8, axis 0, scale [0.25, 0.5], zero 0>
  %bias = nn.constant [1.0, -2.0] : tensor<1x2xf32>
  %xf = nn.dequantize(%x) : tensor<1x2xf32>
  %wf = nn.dequantize(%w) : tensor<2x2xf32>
  %wt = nn.transpose(%wf) {perm = [1, 0]} : tensor<2x2xf32>
  %p = nn.matmul(%xf, %wt) : tensor<1x2xf32> loc("fc")
  %s = nn.add(%p, %bias) : tensor<1x2xf32>
  %c = nn.clamp(%s) {low = 0.0, high = 6.0} : tensor<1x2xf32> loc("relu6")
  %y = nn.quantize(%c) : tensor<1x2xi8, scale 0.25, zero -100>
  nn.yield(%y)
}

// CHECK-LABEL: @a_chain_is_one_table
// CHECK-NEXT: nn.table(%x)
// CHECK-NEXT: nn.yield
nn.graph @a_chain_is_one_table(%x: tensor<4xi8, scale 0.1, zero 0>) {
  %xf = nn.dequantize(%x) : tensor<4xf32>
  %gate = nn.sigmoid(%xf) : tensor<4xf32>
  %swish = nn.mul(%xf, %gate) : tensor<4xf32>
  %y = nn.quantize(%swish) : tensor<4xi8, scale 0.05, zero -120>
  nn.yield(%y)
}

// CHECK-LABEL: @movement_stays_narrow
// CHECK-NEXT: nn.pad(%x) {before = [1], after = [1], fill = 7}
// CHECK-NEXT: nn.reshape
// CHECK-NEXT: nn.dequantize
nn.graph @movement_stays_narrow(%x: tensor<4xi8, scale 0.1, zero 7>) {
  %xf = nn.dequantize(%x) : tensor<4xf32>
  %p = nn.pad(%xf) {before = [1], after = [1]} : tensor<6xf32>
  %y = nn.reshape(%p) : tensor<2x3xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_fill_between_two_steps_needs_float
// CHECK-NEXT: nn.dequantize(%x)
nn.graph @a_fill_between_two_steps_needs_float(%x: tensor<4xi8, scale 1.0, zero 0>) {
  %xf = nn.dequantize(%x) : tensor<4xf32>
  %y = nn.pad(%xf) {before = [1], after = [1], fill = 0.5} : tensor<6xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_bias_too_large_for_the_sums_needs_float
// CHECK: nn.matmul{{.*}} : tensor<1x1xf32>
nn.graph @a_bias_too_large_for_the_sums_needs_float(%x: tensor<1x1xi8, scale 0.5, zero 0>) {
  %w = nn.constant [1] : tensor<1x1xi8, scale 1.0e-12, zero 0>
  %bias = nn.constant [1.0] : tensor<1xf32>
  %xf = nn.dequantize(%x) : tensor<1x1xf32>
  %wf = nn.dequantize(%w) : tensor<1x1xf32>
  %p = nn.matmul(%xf, %wf, %bias) : tensor<1x1xf32>
  %y = nn.quantize(%p) : tensor<1x1xi8, scale 0.25, zero 0>
  nn.yield(%y)
}

// CHECK-LABEL: @a_float_result_that_is_read_stays
// CHECK: nn.add{{.*}} : tensor<4xf32>
// CHECK-NEXT: nn.quantize
nn.graph @a_float_result_that_is_read_stays(%x: tensor<4xi8, scale 0.5, zero 0>, %z: tensor<4xi8, scale 0.3, zero 0>) {
  %xf = nn.dequantize(%x) : tensor<4xf32>
  %zf = nn.dequantize(%z) : tensor<4xf32>
  %s = nn.add(%xf, %zf) : tensor<4xf32>
  %y = nn.quantize(%s) : tensor<4xi8, scale 0.5, zero 0>
  nn.yield(%y, %s)
}

// CHECK-LABEL: @litert_keeps_its_float_ops
// CHECK-NEXT: nn.dequantize
// CHECK-NEXT: nn.quantize
nn.graph @litert_keeps_its_float_ops(%x: tensor<4xi8, scale 0.5, zero 0>) {
  %xf = nn.dequantize(%x) : tensor<4xf32>
  %y = nn.quantize(%xf) {rounding = "half_away"} : tensor<4xi8, scale 1.0, zero 0>
  nn.yield(%y)
}

// CHECK-LABEL: @a_filter_of_16_bit_samples
// CHECK-DAG: %[[W:.*]] = nn.constant [1, 2, -3] : tensor<1x3x1xi32>
// CHECK-DAG: %[[X:.*]] = nn.rescale(%x) {{.*}} : tensor<1x1x9xi32>
// CHECK: nn.conv(%[[X]], %[[W]])
// CHECK-NEXT: nn.rescale{{.*}} : tensor<1x1x7xi16
// CHECK-NEXT: nn.yield
nn.graph @a_filter_of_16_bit_samples(%x: tensor<1x1x9xi16, scale 0.5, zero 3>) {
  %w = nn.constant [1, 2, -3] : tensor<1x3x1xi8, scale 0.25, zero 0>
  %xf = nn.dequantize(%x) : tensor<1x1x9xf32>
  %wf = nn.dequantize(%w) : tensor<1x3x1xf32>
  %c = nn.conv(%xf, %wf) {layout = "nchw", strides = [1], dilations = [1], before = [0], after = [0]} : tensor<1x1x7xf32>
  %y = nn.quantize(%c) : tensor<1x1x7xi16, scale 0.5, zero 0>
  nn.yield(%y)
}

// CHECK-LABEL: @float_taps_take_two_terms_for_16_bits
// CHECK-COUNT-2: nn.conv{{.*}} : tensor<1x7x1xi32>
// CHECK: nn.add
nn.graph @float_taps_take_two_terms_for_16_bits(%x: tensor<1x9x1xi16, scale 0.5, zero 0>) {
  %w = nn.constant [0.731, 0.977, 0.613] : tensor<1x3x1xf32>
  %xf = nn.dequantize(%x) : tensor<1x9x1xf32>
  %c = nn.conv(%xf, %w) {layout = "nhwc", strides = [1], dilations = [1], before = [0], after = [0]} : tensor<1x7x1xf32>
  %y = nn.quantize(%c) : tensor<1x7x1xi16, scale 0.5, zero 0>
  nn.yield(%y)
}

// CHECK-LABEL: @a_layer_with_float_weights_is_no_filter
// CHECK: nn.conv{{.*}} : tensor<1x9x1xf32>
nn.graph @a_layer_with_float_weights_is_no_filter(%x: tensor<1x9x3xi8, scale 0.5, zero 0>) {
  %w = nn.constant [0.731, 0.977, 0.613] : tensor<1x1x3xf32>
  %xf = nn.dequantize(%x) : tensor<1x9x3xf32>
  %c = nn.conv(%xf, %w) {layout = "nhwc", strides = [1], dilations = [1], before = [0], after = [0]} : tensor<1x9x1xf32>
  %y = nn.quantize(%c) : tensor<1x9x1xi8, scale 0.5, zero 0>
  nn.yield(%y)
}

// CHECK-LABEL: @only_a_threshold_on_a_step_is_compared_as_stored
// CHECK: nn.constant [9] : tensor<1xi8, scale 0.5, zero 7>
// CHECK-NEXT: nn.less(%{{.*}}, %x)
// CHECK-NEXT: nn.less_equal(%xf, %between)
nn.graph @only_a_threshold_on_a_step_is_compared_as_stored(%x: tensor<4xi8, scale 0.5, zero 7>) {
  %xf = nn.dequantize(%x) : tensor<4xf32>
  %on = nn.constant [1.0] : tensor<1xf32>
  %between = nn.constant [1.2] : tensor<1xf32>
  %a = nn.less(%on, %xf) : tensor<4xi1>
  %b = nn.less_equal(%xf, %between) : tensor<4xi1>
  nn.yield(%a, %b)
}

// CHECK-LABEL: @a_scale_chosen_for_each_row_follows_the_product
// CHECK: nn.matmul(%x, %w) : tensor<2x2xi32>
nn.graph @a_scale_chosen_for_each_row_follows_the_product(%x: tensor<2x2xi8>, %scale: tensor<2x1xf32>) {
  %w = nn.constant [1, 2, 3, 4] : tensor<2x2xi8, scale 0.5, zero 0>
  %steps = nn.cast(%x) : tensor<2x2xf32>
  %xf = nn.mul(%steps, %scale) : tensor<2x2xf32>
  %wf = nn.dequantize(%w) : tensor<2x2xf32>
  %y = nn.matmul(%xf, %wf) : tensor<2x2xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_scale_that_varies_along_a_row_cannot
// CHECK: nn.matmul(%xf, %wf) : tensor<2x2xf32>
nn.graph @a_scale_that_varies_along_a_row_cannot(%x: tensor<2x2xi8>, %scale: tensor<1x2xf32>) {
  %w = nn.constant [1, 2, 3, 4] : tensor<2x2xi8, scale 0.5, zero 0>
  %steps = nn.cast(%x) : tensor<2x2xf32>
  %xf = nn.mul(%steps, %scale) : tensor<2x2xf32>
  %wf = nn.dequantize(%w) : tensor<2x2xf32>
  %y = nn.matmul(%xf, %wf) : tensor<2x2xf32>
  nn.yield(%y)
}

// The bias is 4 steps of the result, and under half a step of the sums.
// CHECK-LABEL: @a_bias_finer_than_the_sums_is_added_after_them
// CHECK: nn.matmul(%x, %w) : tensor<1x1xi32>
// CHECK: nn.add{{.*}} : tensor<1x1xi32>
nn.graph @a_bias_finer_than_the_sums_is_added_after_them(%x: tensor<1x1xi8, scale 0.1, zero 0>) {
  %w = nn.constant [1] : tensor<1x1xi8, scale 0.5, zero 0>
  %bias = nn.constant [0.02] : tensor<1xf32>
  %xf = nn.dequantize(%x) : tensor<1x1xf32>
  %wf = nn.dequantize(%w) : tensor<1x1xf32>
  %p = nn.matmul(%xf, %wf, %bias) : tensor<1x1xf32>
  %y = nn.quantize(%p) : tensor<1x1xi8, scale 0.005, zero 0>
  nn.yield(%y)
}
