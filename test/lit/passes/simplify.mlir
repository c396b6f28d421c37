// RUN: intarsia-opt %s -p simplify | filecheck %s

// CHECK-LABEL: @neutral_operands
// CHECK-NEXT: nn.yield(%x)
nn.graph @neutral_operands(%x: tensor<6xf32>) {
  %one = nn.constant 1.0 : tensor<6xf32>
  %zero = nn.constant 0.0 : tensor<1xf32>
  %a = nn.mul(%one, %x) : tensor<6xf32>
  %b = nn.sub(%a, %zero) : tensor<6xf32>
  %c = nn.neg(%b) : tensor<6xf32>
  %d = nn.neg(%c) : tensor<6xf32>
  nn.yield(%d)
}

// -0 + 0 is +0, and infinity times 0 is NaN.
// CHECK-LABEL: @zero_is_not_neutral
// CHECK: nn.add
// CHECK: nn.mul
nn.graph @zero_is_not_neutral(%x: tensor<6xf32>) {
  %zero = nn.constant 0.0 : tensor<1xf32>
  %a = nn.add(%x, %zero) : tensor<6xf32>
  %b = nn.mul(%x, %zero) : tensor<6xf32>
  nn.yield(%a, %b)
}

// CHECK-LABEL: @broadcast_goes_last
// CHECK-NEXT: nn.exp(%x) : tensor<1x6xf32> loc("e")
// CHECK-NEXT: nn.add({{.*}}, %y) : tensor<4x6xf32>
nn.graph @broadcast_goes_last(%x: tensor<1x6xf32>, %y: tensor<4x6xf32>) {
  %wide = nn.broadcast(%x) : tensor<4x6xf32>
  %e = nn.exp(%wide) : tensor<4x6xf32> loc("e")
  %z = nn.add(%e, %y) : tensor<4x6xf32>
  nn.yield(%z)
}

// CHECK-LABEL: @square_and_division
// CHECK-NEXT: nn.mul(%x, %x)
// CHECK-NEXT: nn.constant [0.2]
// CHECK-NEXT: nn.mul
nn.graph @square_and_division(%x: tensor<6xf32>) {
  %two = nn.constant 2.0 : tensor<1xf32>
  %five = nn.constant 5.0 : tensor<1xf32>
  %s = nn.pow(%x, %two) : tensor<6xf32>
  %y = nn.div(%s, %five) : tensor<6xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_division_that_is_rounded_stays
// CHECK: nn.div
nn.graph @a_division_that_is_rounded_stays(%x: tensor<6xf32>) {
  %step = nn.constant 41.0 : tensor<1xf32>
  %q = nn.div(%x, %step) : tensor<6xf32>
  %n = nn.neg(%q) : tensor<6xf32>
  %y = nn.floor(%n) : tensor<6xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @bounds
// CHECK-NEXT: nn.clamp(%x) {low = 0.5, high = 6.0}
// CHECK-NEXT: nn.yield
nn.graph @bounds(%x: tensor<6xf32>) {
  %low = nn.constant 0.5 : tensor<1xf32>
  %a = nn.max(%low, %x) : tensor<6xf32>
  %y = nn.clamp(%a) {high = 6.0} : tensor<6xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @lossless_cast
// CHECK-NEXT: nn.cast(%x) : tensor<6xf32>
// CHECK-NEXT: nn.yield
nn.graph @lossless_cast(%x: tensor<6xi8>) {
  %a = nn.cast(%x) : tensor<6xi32>
  %y = nn.cast(%a) : tensor<6xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @casts_that_truncate_round_or_saturate
// CHECK-COUNT-6: nn.cast
nn.graph @casts_that_truncate_round_or_saturate(%x: tensor<6xf32>, %i: tensor<6xi64>, %s: tensor<6xi8>) {
  %a = nn.cast(%x) : tensor<6xi32>
  %b = nn.cast(%a) : tensor<6xi1>
  %c = nn.cast(%i) : tensor<6xf64>
  %d = nn.cast(%c) : tensor<6xi64>
  %e = nn.cast(%s) : tensor<6xf32>
  %f = nn.cast(%e) : tensor<6xu8>
  nn.yield(%b, %d, %f)
}

// CHECK-LABEL: @movement_chain
// CHECK-NEXT: nn.reshape(%x) : tensor<6xf32>
// CHECK-NEXT: nn.yield
nn.graph @movement_chain(%x: tensor<2x1x3xf32>) {
  %a = nn.transpose(%x) {perm = [2, 1, 0]} : tensor<3x1x2xf32>
  %b = nn.transpose(%a) {perm = [1, 2, 0]} : tensor<1x2x3xf32>
  %y = nn.reshape(%b) : tensor<6xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @gather_from_a_slice_of_a_concatenation
// CHECK-NEXT: nn.slice(%y) {starts = [1], sizes = [2], steps = [2]}
// CHECK-NEXT: nn.yield
nn.graph @gather_from_a_slice_of_a_concatenation(%x: tensor<2xf32>, %y: tensor<5xf32>) {
  %all = nn.concat(%x, %y) {axis = 0} : tensor<7xf32>
  %tail = nn.slice(%all) {starts = [3], sizes = [4], steps = [1]} : tensor<4xf32>
  %even = nn.constant [-4, -2] : tensor<2xi64>
  %z = nn.gather(%tail, %even) {axis = 0} : tensor<2xf32>
  nn.yield(%z)
}

// CHECK-LABEL: @a_reversal_stays
// CHECK-NEXT: nn.slice
nn.graph @a_reversal_stays(%x: tensor<5xf32>) {
  %y = nn.slice(%x) {starts = [4], sizes = [5], steps = [-1]} : tensor<5xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @signal
// CHECK: nn.reshape(%x) : tensor<1x2x1x8xf32>
// CHECK-NEXT: nn.pad{{.*}} {before = [0, 0, 0, 2], after = [0, 0, 0, 0]}
// CHECK-NEXT: nn.conv{{.*}} {layout = "nchw", strides = [1, 2]} : tensor<1x4x1x4xf32>
nn.graph @signal(%x: tensor<1x2x8xf32>) {
  %p = nn.pad(%x) {before = [0, 0, 2], after = [0, 0, 0]} : tensor<1x2x10xf32>
  %w = nn.constant 0.5 : tensor<4x3x2xf32>
  %y = nn.conv(%p, %w) {layout = "nchw", strides = [2], dilations = [1], before = [0], after = [0]} : tensor<1x4x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @global_pools
// CHECK-NEXT: nn.reduce(%x) {combine = "mean", axes = [1, 2]}
// CHECK-NEXT: nn.pool(%q)
nn.graph @global_pools(%x: tensor<1x3x3x2xf32>, %q: tensor<1x3x3x2xi8, scale 0.5, zero 1>) {
  %y = nn.pool(%x) {combine = "average", layout = "nhwc", kernel = [3, 3]} : tensor<1x1x1x2xf32>
  %z = nn.pool(%q) {combine = "average", layout = "nhwc", kernel = [3, 3]} : tensor<1x1x1x2xi8, scale 0.5, zero 1>
  nn.yield(%y, %z)
}

// CHECK-LABEL: @inside_a_loop
// CHECK: nn.loop
// CHECK-NEXT: nn.yield({{.*}}, %v)
nn.graph @inside_a_loop(%x: tensor<2xf32>) {
  %no = nn.constant false : tensor<i1>
  %y = nn.loop(%no, %x) : tensor<2xf32> body(%v: tensor<2xf32>) {
    %same = nn.reshape(%v) : tensor<2xf32>
    nn.yield(%no, %same)
  }
  nn.yield(%y)
}

// CHECK-LABEL: @long_products
// CHECK: %[[BLOCKS:.*]] = nn.matmul({{.*}}) : tensor<49x2x3xf32>
// CHECK-NEXT: nn.reduce(%[[BLOCKS]]) {combine = "sum", axes = [0]}
// CHECK: nn.matmul(%u, %v)
nn.graph @long_products(%x: tensor<2x100000xf32>, %w: tensor<100000x3xf32>, %u: tensor<2x65536xf32>, %v: tensor<65536x3xf32>) {
  // Terms of one sign cannot cancel, so the order of the sum hardly changes its value.
  %a = nn.abs(%x) : tensor<2x100000xf32>
  %b = nn.abs(%w) : tensor<100000x3xf32>
  %y = nn.matmul(%a, %b) : tensor<2x3xf32>
  %z = nn.matmul(%u, %v) : tensor<2x3xf32>
  nn.yield(%y, %z)
}

// CHECK-LABEL: @a_division_that_reaches_a_cast_through_other_ops_stays
// CHECK: nn.div
nn.graph @a_division_that_reaches_a_cast_through_other_ops_stays(%x: tensor<6xf32>) {
  %step = nn.constant 41.0 : tensor<1xf32>
  %q = nn.div(%x, %step) : tensor<6xf32>
  %sums = nn.accumulate(%q) {combine = "sum", axis = 0} : tensor<6xf32>
  %y = nn.cast(%sums) : tensor<6xi32>
  nn.yield(%y)
}
