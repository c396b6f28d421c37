// RUN: intarsia-opt %s -p constant-fold | filecheck %s

// CHECK-LABEL: @chain
// CHECK-NEXT: nn.constant [-0.0, -inf, nan] : tensor<3xf32> loc("negate")
// CHECK-NEXT: nn.yield
nn.graph @chain {
  %a = nn.constant [0.0, 1.0, nan] : tensor<3xf32>
  %b = nn.constant [1.0, 0.0, 1.0] : tensor<3xf32>
  %q = nn.div(%a, %b) : tensor<3xf32>
  %y = nn.neg(%q) : tensor<3xf32> loc("negate")
  nn.yield(%y)
}

// CHECK-LABEL: @a_large_fill_stays
// CHECK: nn.broadcast
nn.graph @a_large_fill_stays {
  %one = nn.constant 1.0 : tensor<1x1xf32>
  %y = nn.broadcast(%one) : tensor<2048x2048xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_weight_that_is_also_read_as_it_is_gets_no_copy
// CHECK: nn.transpose
nn.graph @a_weight_that_is_also_read_as_it_is_gets_no_copy(%ids: tensor<2xi8>) {
  %table = nn.constant 1.0 : tensor<128x64xf32>
  %rows = nn.gather(%table, %ids) {axis = 0} : tensor<2x64xf32>
  %turned = nn.transpose(%table) {perm = [1, 0]} : tensor<64x128xf32>
  nn.yield(%rows, %turned)
}

// CHECK-LABEL: @a_weight_that_is_shared_out_folds
// CHECK-NOT: nn.slice
// CHECK: nn.yield
nn.graph @a_weight_that_is_shared_out_folds {
  %w = nn.constant 1.0 : tensor<4096xf32>
  %a = nn.slice(%w) {starts = [0], sizes = [2048], steps = [1]} : tensor<2048xf32>
  %b = nn.slice(%w) {starts = [2048], sizes = [2048], steps = [1]} : tensor<2048xf32>
  nn.yield(%a, %b)
}

// CHECK-LABEL: @a_large_quantized_weight_stays_small
// CHECK: nn.dequantize
nn.graph @a_large_quantized_weight_stays_small {
  %w = nn.constant 1 : tensor<4096xi8, scale 0.5, zero 0>
  %y = nn.dequantize(%w) : tensor<4096xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @known_branch
// CHECK-NEXT: %[[Y:.*]] = nn.exp(%x)
// CHECK-NEXT: nn.yield(%[[Y]])
nn.graph @known_branch(%x: tensor<2xf32>) {
  %yes = nn.constant true : tensor<i1>
  %no = nn.not(%yes) : tensor<i1>
  %y = nn.if(%no) : tensor<2xf32> then {
    %never = nn.fail {message = "no"} : tensor<2xf32>
    nn.yield(%never)
  } otherwise {
    %e = nn.exp(%x) : tensor<2xf32>
    nn.yield(%e)
  }
  nn.yield(%y)
}

// CHECK-LABEL: @loop_that_never_starts
// CHECK-NEXT: nn.yield(%x)
nn.graph @loop_that_never_starts(%x: tensor<2xf32>) {
  %no = nn.constant false : tensor<i1>
  %y = nn.loop(%no, %x) : tensor<2xf32> body(%v: tensor<2xf32>) {
    %e = nn.exp(%v) : tensor<2xf32>
    nn.yield(%no, %e)
  }
  nn.yield(%y)
}

// A table grows from its axes, but its cosines are too slow to work out in every run.
// CHECK-LABEL: @a_small_table
// CHECK-NEXT: nn.constant {{.*}} : tensor<64x64xf32>
// CHECK-NEXT: nn.yield
nn.graph @a_small_table() {
  %n = nn.iota : tensor<64xi32>
  %i = nn.cast(%n) : tensor<64xf32>
  %rows = nn.reshape(%i) : tensor<64x1xf32>
  %columns = nn.reshape(%i) : tensor<1x64xf32>
  %angles = nn.mul(%rows, %columns) : tensor<64x64xf32>
  %y = nn.cos(%angles) : tensor<64x64xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_large_table
// CHECK: nn.mul
// CHECK-NEXT: nn.cos
nn.graph @a_large_table() {
  %n = nn.iota : tensor<512xi32>
  %i = nn.cast(%n) : tensor<512xf32>
  %rows = nn.reshape(%i) : tensor<512x1xf32>
  %columns = nn.reshape(%i) : tensor<1x512xf32>
  %angles = nn.mul(%rows, %columns) : tensor<512x512xf32>
  %y = nn.cos(%angles) : tensor<512x512xf32>
  nn.yield(%y)
}
