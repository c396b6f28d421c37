// RUN: intarsia-opt %s | intarsia-opt - | filecheck %s
// test/dialects/test_nn.py checks that every op is here, and that the whole text survives.

// CHECK: nn.graph @constants with {outputs = ["special", "ext\22remes\C3\A9"]}
nn.graph @constants with {outputs = ["special", "ext\22remesé"]} {
  // CHECK-NEXT: nn.constant [-0.0, -inf, inf, nan, 1.0e-45, 3.4028235e+38] : tensor<2x3xf32> loc("a/*/</script>")
  %special = nn.constant [-0.0, -inf, inf, nan, 1.0e-45, 3.4028235e38] : tensor<2x3xf32> loc("a/*/</script>")
  // CHECK-NEXT: nn.constant [-9223372036854775808, 9223372036854775807] : tensor<2xi64>
  %extremes = nn.constant [-9223372036854775808, 9223372036854775807] : tensor<2xi64>
  // CHECK-NEXT: nn.constant [true, true] : tensor<2xi1> attributes {group = 3}
  %filled = nn.constant true : tensor<2xi1> attributes {group = 3}
  // CHECK-NEXT: nn.constant [] : tensor<0x2xf16>
  %empty = nn.constant [] : tensor<0x2xf16>
  // CHECK-NEXT: tensor<2x1xi8, axis 0, scale [0.1, 0.25], zero [1, -2]>
  %channels = nn.constant [1, 2] : tensor<2x1xi8, axis 0, scale [0.1, 0.25], zero [1, -2]>
  nn.yield(%special, %extremes)
}

// CHECK-LABEL: nn.graph @symbols(%x: tensor<(n[1, 512])x4xf32>)
nn.graph @symbols(%x: tensor<(n[1, 512])x4xf32>) {
  // CHECK-NEXT: nn.dims {values = [(4 * n[1, 512]), (floordiv(n[1, 512] + 1, 2))]}
  %sizes = nn.dims {values = [(n[1, 512] * 4), (floordiv(1 + n[1, 512], 2))]} : tensor<2xi64>
  %count = nn.iota : tensor<(n[1, 512])xi64>
  %index = nn.wrap_index(%count) {size = (n[1, 512]), fault = "It is full."} : tensor<(n[1, 512])xi64>
  %two = nn.constant 2 : tensor<i64>
  // CHECK: nn.truncate(%x, %two) {axis = 1, length = ("kept #1"[0, 4])}
  %kept = nn.truncate(%x, %two) {axis = 1, length = ("kept #1"[0, 4])} : tensor<(n[1, 512])x("kept #1"[0, 4])xf32>
  nn.yield(%kept)
}

// CHECK-LABEL: @elementwise
nn.graph @elementwise(%x: tensor<2x1xf32>, %y: tensor<1x3xf32>, %i: tensor<2xi32>) {
  %0 = nn.abs(%x) : tensor<2x1xf32>
  %1 = nn.neg(%x) : tensor<2x1xf32>
  %2 = nn.floor(%x) : tensor<2x1xf32>
  %3 = nn.round(%x) : tensor<2x1xf32>
  %4 = nn.sqrt(%x) : tensor<2x1xf32>
  %5 = nn.exp(%x) : tensor<2x1xf32>
  %6 = nn.log(%x) : tensor<2x1xf32>
  %7 = nn.sin(%x) : tensor<2x1xf32>
  %8 = nn.cos(%x) : tensor<2x1xf32>
  %9 = nn.atan(%x) : tensor<2x1xf32>
  %10 = nn.tanh(%x) : tensor<2x1xf32>
  %11 = nn.erf(%x) : tensor<2x1xf32>
  %12 = nn.sigmoid(%x) : tensor<2x1xf32>
  // CHECK: nn.gelu(%x) {form = "tanh"}
  %13 = nn.gelu(%x) {form = "tanh"} : tensor<2x1xf32>
  // CHECK-NEXT: nn.clamp(%x) {low = -1.0e-07, high = 6.0} : tensor<2x1xf32>
  %14 = nn.clamp(%x) {low = -1.0e-07, high = 6.0} : tensor<2x1xf32>
  %15 = nn.add(%x, %y) : tensor<2x3xf32>
  %16 = nn.sub(%x, %y) : tensor<2x3xf32>
  %17 = nn.mul(%x, %y) : tensor<2x3xf32>
  %18 = nn.div(%x, %y) : tensor<2x3xf32>
  %19 = nn.rem(%x, %y) : tensor<2x3xf32>
  %20 = nn.pow(%x, %y) : tensor<2x3xf32>
  %21 = nn.max(%x, %y) : tensor<2x3xf32>
  %22 = nn.min(%x, %y) : tensor<2x3xf32>
  %23 = nn.equal(%x, %y) : tensor<2x3xi1>
  %24 = nn.less(%x, %y) : tensor<2x3xi1>
  %25 = nn.less_equal(%x, %y) : tensor<2x3xi1>
  %26 = nn.select(%25, %x, %y) : tensor<2x3xf32>
  %27 = nn.not(%i) : tensor<2xi32>
  %28 = nn.and(%i, %i) : tensor<2xi32>
  %29 = nn.or(%i, %i) : tensor<2xi32>
  %30 = nn.xor(%i, %i) : tensor<2xi32>
  %31 = nn.shift_left(%i, %i) : tensor<2xi32>
  %32 = nn.shift_right(%i, %i) : tensor<2xi32>
  %33 = nn.cast(%i) : tensor<2xu16>
  %34 = nn.reinterpret(%i) : tensor<2xf32>
  nn.yield(%26)
}

// CHECK-LABEL: @movement
nn.graph @movement(%x: tensor<2x3xf32>, %i: tensor<2xi64>) {
  %0 = nn.reshape(%x) : tensor<1x6xf32>
  %1 = nn.transpose(%x) {perm = [1, 0]} : tensor<3x2xf32>
  %2 = nn.broadcast(%0) : tensor<4x6xf32>
  // CHECK: nn.slice(%x) {starts = [1, 0], sizes = [2, 2], steps = [-1, 2]}
  %3 = nn.slice(%x) {starts = [1, 0], sizes = [2, 2], steps = [-1, 2]} : tensor<2x2xf32>
  %4 = nn.concat(%x, %3, %x) {axis = 1} : tensor<2x8xf32>
  // CHECK: nn.pad(%x) {before = [0, 1], after = [1, 0], fill = -inf}
  %5 = nn.pad(%x) {before = [0, 1], after = [1, 0], fill = -inf} : tensor<3x4xf32>
  %6 = nn.gather(%x, %i) {axis = 1} : tensor<2x2xf32>
  %7 = nn.scatter(%x, %i, %x) {combine = "add"} : tensor<2x3xf32>
  %appended = nn.scatter(%x, %i, %x) {appends = true} : tensor<2x3xf32>
  nn.yield(%7)
}

// CHECK-LABEL: @layers
nn.graph @layers(%x: tensor<1x4x4x4xf32>, %w: tensor<4x3x3x2xf32>, %bias: tensor<4xf32>, %boxes: tensor<1x4x4xf32>, %limit: tensor<f32>) {
  // CHECK-NEXT: nn.conv(%x, %w, %bias) {layout = "nhwc", strides = [2, 1], before = [1, 0], groups = 2}
  %0 = nn.conv(%x, %w, %bias) {layout = "nhwc", strides = [2, 1], before = [1, 0], groups = 2} : tensor<1x2x2x4xf32>
  %1 = nn.pool(%x) {combine = "average", layout = "nchw", kernel = [2, 2], count_padding = true} : tensor<1x4x3x3xf32>
  %2 = nn.resize(%x) {layout = "nhwc", size = [3, 9], mode = "bilinear", coordinates = "half_pixel"} : tensor<1x3x9x4xf32>
  %3 = nn.matmul(%x, %x, %bias) : tensor<1x4x4x4xf32>
  %4 = nn.attention(%x, %x, %x, %x) {scale = 0.5} : tensor<1x4x4x4xf32>
  %5 = nn.reduce(%x) {combine = "mean", axes = [1, 2]} : tensor<1x1x1x4xf32>
  %6 = nn.arg_reduce(%x) {combine = "max", axis = 3} : tensor<1x4x4x1xi64>
  %7 = nn.accumulate(%x) {combine = "sum", axis = 1} : tensor<1x4x4x4xf32>
  %8 = nn.top_k(%x) {k = 2, largest = false} : tensor<1x4x4x2xi64>
  %9 = nn.softmax(%x) {axis = 3} : tensor<1x4x4x4xf32>
  %10 = nn.layer_norm(%x) {epsilon = 1.0e-12, centred = false} : tensor<1x4x4x4xf32>
  %11 = nn.suppress(%boxes, %boxes, %limit, %limit) {limit = 3} : tensor<1x4x3xi64>
  %filled = nn.constant 4 : tensor<i64>
  %12 = nn.cache_attention(%x, %x, %x, %filled, %x) {scale = 0.5, causal = true, window = 2, softcap = 30.0} : tensor<1x4x4x4xf32>
  %codes = nn.constant 3 : tensor<1x16xu8>
  %scales = nn.constant 0.5 : tensor<1x1xf16>
  %packed = nn.packed_matmul(%x, %codes, %scales) {bits = 8, may_round = true} : tensor<1x4x4x1xf32>
  %row = nn.packed_gather(%filled, %codes, %scales) {bits = 8} : tensor<16xf32>
  nn.yield(%0)
}

// CHECK-LABEL: @quantized
nn.graph @quantized(%x: tensor<2x2xf32>) {
  // CHECK-NEXT: nn.quantize(%x) {rounding = "half_away"} : tensor<2x2xu8, scale 0.003921569, zero 128>
  %q = nn.quantize(%x) {rounding = "half_away"} : tensor<2x2xu8, scale 0.003921569, zero 128>
  %sums = nn.matmul(%q, %q) : tensor<2x2xi32>
  %r = nn.rescale(%sums) {multipliers = [2147483647, 1], shifts = [40, 1], rounding = "double", axis = 1} : tensor<2x2xi8, scale 0.5, zero -3>
  %y = nn.dequantize(%r) : tensor<2x2xf32>
  nn.yield(%y)
}

// CHECK-LABEL: nn.graph @control{{.*}} with {inputs = ["go"], outputs = ["output0"], states = 1}
nn.graph @control(%go: tensor<i1>, %state: tensor<2xf32>) with {states = 1} {
  // CHECK-NEXT: %next = nn.loop(%go, %state) : tensor<2xf32> body(%v: tensor<2xf32>) {
  %next = nn.loop(%go, %state) : tensor<2xf32> body(%v: tensor<2xf32>) {
    // CHECK-NEXT: %w = nn.if(%go) : tensor<2xf32> then {
    %w = nn.if(%go) : tensor<2xf32> then {
      nn.yield(%v)
    // CHECK: } otherwise {
    } otherwise {
      %none = nn.fail {message = "It cannot be."} : tensor<2xf32>
      nn.yield(%none)
    }
    nn.yield(%go, %w)
  // CHECK: } loc("steps")
  } loc("steps")
  nn.yield(%next, %next)
}

// CHECK: nn.graph @bands
nn.graph @bands(%x: tensor<1x8x3xi8>) {
  %top = nn.read_rows(%x) {first = 0, rows = 4, band = 2} : tensor<1x4x3xi8>
  // CHECK: nn.read_rows(%x, %top) {first = 3, rows = 5, band = 2, kept = 1} : tensor<1x5x3xi8>
  %rest = nn.read_rows(%x, %top) {first = 3, rows = 5, band = 2, kept = 1} : tensor<1x5x3xi8>
  nn.yield(%rest)
}

// CHECK-LABEL: @whole_operators
nn.graph @whole_operators(%x: tensor<4xf32>) {
  // CHECK-NEXT: nn.custom(%x) {operator = "my.pair", outputs = [tensor<1xi32>, tensor<4xf32>], output = 1
  %a = nn.custom(%x) {operator = "my.pair", outputs = [tensor<1xi32>, tensor<4xf32>], output = 1, settings = [["limit", 2.5]], code = "static void pair();", function = "pair", arguments = [4, 2.5]} : tensor<4xf32>
  // CHECK-NEXT: nn.composite(%a) {operator = "Flip", settings = {{..}}"twice", false]]}
  %y = nn.composite(%a) {operator = "Flip", settings = [["twice", false]]} : tensor<4xf32> body(%in: tensor<4xf32>) {
    %out = nn.neg(%in) : tensor<4xf32>
    nn.yield(%out)
  }
  nn.yield(%y)
}
