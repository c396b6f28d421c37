// RUN: intarsia-opt %s -p attend-in-place | filecheck %s

// CHECK-LABEL: @a_state_is_read_narrow_with_its_own_heads_and_as_far_as_the_mask_goes
// CHECK-NOT: nn.broadcast
// CHECK: nn.reduce(%mask)
// CHECK: nn.cache_attention(%{{.*}}, %cache, %cache, %{{.*}}, %mask) {scale = 0.5} : tensor<1x1x4x8xf32>
nn.graph @a_state_is_read_narrow_with_its_own_heads_and_as_far_as_the_mask_goes(%q: tensor<1x4x1x8xf32>, %mask: tensor<1x1x1x64xf32>, %cache: tensor<1x2x64x8xf16>) with {states = 1} {
  %wide = nn.cast(%cache) : tensor<1x2x64x8xf32>
  %groups = nn.reshape(%wide) : tensor<1x2x1x64x8xf32>
  %twice = nn.broadcast(%groups) : tensor<1x2x2x64x8xf32>
  %k = nn.reshape(%twice) : tensor<1x4x64x8xf32>
  %y = nn.attention(%q, %k, %k, %mask) {scale = 0.5} : tensor<1x4x1x8xf32>
  nn.yield(%y, %cache)
}

// CHECK-LABEL: @the_first_rows_are_not_copied_out
// CHECK-NOT: nn.slice
// CHECK: nn.pad(%mask) {{.*}} : tensor<1x1x1x64xf32>
// CHECK: nn.cache_attention(%{{.*}}, %cache, %cache,
nn.graph @the_first_rows_are_not_copied_out(%q: tensor<1x2x1x8xf32>, %mask: tensor<1x1x1x5xf32>, %cache: tensor<1x2x64x8xf32>) with {states = 1} {
  %k = nn.slice(%cache) {starts = [0, 0, 0, 0], sizes = [1, 2, 5, 8], steps = [1, 1, 1, 1]} : tensor<1x2x5x8xf32>
  %y = nn.attention(%q, %k, %k, %mask) : tensor<1x2x1x8xf32>
  nn.yield(%y, %cache)
}

// CHECK-LABEL: @an_input_with_new_rows_is_a_cache
// CHECK: nn.cache_attention(%{{.*}}, %present, %present,
nn.graph @an_input_with_new_rows_is_a_cache(%q: tensor<1x2x1x8xf32>, %past: tensor<1x2x9x8xf32>) {
  %present = nn.concat(%past, %q) {axis = 2} : tensor<1x2x10x8xf32>
  %y = nn.attention(%q, %present, %present) : tensor<1x2x1x8xf32>
  nn.yield(%y, %present)
}

// CHECK-LABEL: @heads_that_are_tiled_stay_so
// CHECK-NOT: nn.cache_attention
// CHECK: nn.attention
nn.graph @heads_that_are_tiled_stay_so(%q: tensor<1x4x1x8xf32>, %cache: tensor<1x2x64x8xf32>) with {states = 1} {
  %once = nn.reshape(%cache) : tensor<1x1x2x64x8xf32>
  %twice = nn.broadcast(%once) : tensor<1x2x2x64x8xf32>
  %k = nn.reshape(%twice) : tensor<1x4x64x8xf32>
  %y = nn.attention(%q, %k, %k) : tensor<1x4x1x8xf32>
  nn.yield(%y, %cache)
}

// CHECK-LABEL: @an_encoder_has_no_cache
// CHECK-NEXT: nn.attention(%x, %x, %x)
nn.graph @an_encoder_has_no_cache(%x: tensor<1x2x9x8xf32>) {
  %y = nn.attention(%x, %x, %x) : tensor<1x2x9x8xf32>
  nn.yield(%y)
}
