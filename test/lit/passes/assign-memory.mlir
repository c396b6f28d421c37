// RUN: intarsia-opt %s --split-input-file -p assign-memory,check-plan | filecheck %s

// CHECK-LABEL: @chain
// CHECK: at = {{\[\[}}"arena", 0]]
// CHECK: at = {{\[\[}}"arena", 64]]
// CHECK: at = {{\[\[}}"arena", 0]]
// CHECK: at = {{\[\[}}"argument", 1, 0]]
// CHECK: arena = 128
// CHECK-NEXT: host.call_delegate(%x) {{.*}} {{\[\[}}"output", 0, 0]]
// CHECK-NEXT: nn.yield
host.region @chain(%x: tensor<16xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %b = host.kernel(%a) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.exp(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %c = host.kernel(%b) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%c) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.exp(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<16xf32>) {
  %y = host.call_delegate(%x) {callee = "chain"} : tensor<16xf32>
  nn.yield(%y)
}

// -----

// The whole chain runs in the caller's output, and the caller's input is left alone.
// CHECK-LABEL: @in_place
// CHECK-COUNT-2: at = {{\[\[}}"argument", 1, 0]]
// CHECK: arena = 0
host.region @in_place(%x: tensor<16xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) {in_place = 0} : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%a) {in_place = 0} : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.exp(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<16xf32>) {
  %y = host.call_delegate(%x) {callee = "in_place"} : tensor<16xf32>
  nn.yield(%y)
}

// -----

// CHECK-LABEL: @not_in_place_while_read_later
// CHECK: at = {{\[\[}}"arena", 0]]
// CHECK: at = {{\[\[}}"arena", 64]], scratch_at = 128
// CHECK: arena = 192
host.region @not_in_place_while_read_later(%x: tensor<16xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %b = host.kernel(%a) {scratch = 8, in_place = 0} : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.exp(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%a, %b) : tensor<16xf32> body(%a0: tensor<16xf32>, %a1: tensor<16xf32>) {
    %r = nn.add(%a0, %a1) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<16xf32>) {
  %y = host.call_delegate(%x) {callee = "not_in_place_while_read_later"} : tensor<16xf32>
  nn.yield(%y)
}

// -----

// CHECK-LABEL: @concatenation_is_a_view
// CHECK: at = {{\[\[}}"argument", 1, 0]]
// CHECK: at = {{\[\[}}"argument", 1, 64]]
// CHECK-NOT: host.kernel
// CHECK: nn.concat
// CHECK: arena = 0
host.region @concatenation_is_a_view(%x: tensor<16xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %b = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.exp(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%a, %b) : tensor<32xf32> body(%a0: tensor<16xf32>, %a1: tensor<16xf32>) {
    %r = nn.concat(%a0, %a1) {axis = 0} : tensor<32xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<16xf32>) {
  %y = host.call_delegate(%x) {callee = "concatenation_is_a_view"} : tensor<32xf32>
  nn.yield(%y)
}

// -----

// CHECK-LABEL: @concatenation_of_an_input_is_not
// CHECK-COUNT-2: host.kernel
host.region @concatenation_of_an_input_is_not(%x: tensor<16xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%a, %x) : tensor<32xf32> body(%a0: tensor<16xf32>, %a1: tensor<16xf32>) {
    %r = nn.concat(%a0, %a1) {axis = 0} : tensor<32xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<16xf32>) {
  %y = host.call_delegate(%x) {callee = "concatenation_of_an_input_is_not"} : tensor<32xf32>
  nn.yield(%y)
}

// -----

// CHECK-LABEL: @rows_are_a_view_and_columns_are_not
// CHECK-NEXT: nn.slice(%x) {{.*}} {{\[\[}}"argument", 0, 32]]
// CHECK-NEXT: host.kernel
// CHECK-NEXT: nn.slice
// CHECK: host.kernel
host.region @rows_are_a_view_and_columns_are_not(%x: tensor<4x4xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) : tensor<2x4xf32> body(%a0: tensor<4x4xf32>) {
    %r = nn.slice(%a0) {starts = [2, 0], sizes = [2, 4], steps = [1, 1]} : tensor<2x4xf32>
    nn.yield(%r)
  }
  %b = host.kernel(%a) : tensor<2x2xf32> body(%a0: tensor<2x4xf32>) {
    %r = nn.slice(%a0) {starts = [0, 1], sizes = [2, 2], steps = [1, 1]} : tensor<2x2xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%b) : tensor<2x2xf32> body(%a0: tensor<2x2xf32>) {
    %r = nn.neg(%a0) : tensor<2x2xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<4x4xf32>) {
  %y = host.call_delegate(%x) {callee = "rows_are_a_view_and_columns_are_not"} : tensor<2x2xf32>
  nn.yield(%y)
}

// -----

// CHECK-LABEL: @planned_at_the_bound
// CHECK: arena = 448
host.region @planned_at_the_bound(%x: tensor<(n[1, 100])xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) : tensor<(n[1, 100])xf32> body(%a0: tensor<(n[1, 100])xf32>) {
    %r = nn.neg(%a0) : tensor<(n[1, 100])xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%a) : tensor<(n[1, 100])xf32> body(%a0: tensor<(n[1, 100])xf32>) {
    %r = nn.exp(%a0) : tensor<(n[1, 100])xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<(n[1, 100])xf32>) {
  %y = host.call_delegate(%x) {callee = "planned_at_the_bound"} : tensor<(n[1, 100])xf32>
  nn.yield(%y)
}

// -----

// CHECK-LABEL: @outputs_that_nothing_computes
// CHECK: host.copy(%x) {{.*}} {{\[\[}}"output", 0, 0]]
// CHECK-NEXT: host.copy(%c) {{.*}} {{\[\[}}"output", 1, 0]]
// CHECK-NEXT: host.copy(%x) {{.*}} {{\[\[}}"output", 2, 0]]
host.program @outputs_that_nothing_computes(%x: tensor<16xf32>) {
  %c = nn.constant 1.0 : tensor<16xf32>
  nn.yield(%x, %c, %x)
}

// -----

// CHECK-LABEL: @state_updated_in_place
// CHECK-NEXT: host.call_delegate(%s) {{.*}} {{\[\[}}"state", 0, 0]]
// CHECK-NEXT: nn.yield
host.program @state_updated_in_place(%s: tensor<16xf32>) with {states = 1} {
  %t = host.call_delegate(%s) {callee = "step"} : tensor<16xf32>
  nn.yield(%t)
}
host.region @step(%x: tensor<16xf32>) with {backend = "cpu"} {
  %y = host.kernel(%x) {in_place = 0} : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK-LABEL: @states_swapped
// CHECK-SAME: arena = 64
// CHECK-COUNT-3: host.copy
// CHECK-NEXT: nn.yield
host.program @states_swapped(%s: tensor<16xf32>, %t: tensor<16xf32>) with {states = 2} {
  nn.yield(%t, %s)
}

// -----

// CHECK-LABEL: @branches_write_the_output
// CHECK: host.call_delegate(%x) {{.*}} {{\[\[}}"output", 0, 0]]
// CHECK-NEXT: nn.yield
// CHECK: host.copy(%x) {{.*}} {{\[\[}}"output", 0, 0]]
host.program @branches_write_the_output(%x: tensor<16xf32>, %c: tensor<i1>) {
  %y = nn.if(%c) : tensor<16xf32> then {
    %a = host.call_delegate(%x) {callee = "side"} : tensor<16xf32>
    nn.yield(%a)
  } otherwise {
    nn.yield(%x)
  }
  nn.yield(%y)
}
host.region @side(%x: tensor<16xf32>) with {backend = "cpu"} {
  %y = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
