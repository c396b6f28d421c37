// RUN: intarsia-opt %s --split-input-file -p link-npu | filecheck %s
// RUN: intarsia-opt %s --split-input-file -p 'link-npu,assign-memory{io_in_arena=true alignment=32},check-plan' \
// RUN:   | filecheck %s --check-prefix=PLAN

// The region becomes native, and loses its fallback and its fast scratch.
// CHECK: host.region @alone({{.*}}) with {backend = "npu"}
// CHECK-NEXT: npu.network(%{{.*}}) {scratch = 256, fast_scratch = 64
// CHECK-NOT: @twin
// Its operand and its result then lie at their ports, so the arena is just the scratch.
// PLAN-LABEL: host.program @all_in_scratch
// PLAN-SAME: arena = 256{{.*}}at = {{\[\[}}"arena", 128]]
// PLAN-NEXT: host.call_delegate{{.*}}at = {{\[\[}}"arena", 160]]
host.region @alone(%x: tensor<64xi8>) with {backend = "npu", driver = "npu", fallback = "twin"} {
  %y = npu.network(%x) {scratch = 320, fast_scratch = 64, ports = [128, 160]} : tensor<64xi8> body(%a: tensor<64xi8>) {
    %b = nn.clamp(%a) {low = 0.0} : tensor<64xi8>
    nn.yield(%b)
  } tosa(%a: tensor<64xi8>) {
    %b = npu.clamp(%a) {low = 0, high = 127} : tensor<64xi8>
    nn.yield(%b)
  }
  nn.yield(%y)
}
host.region @twin(%x: tensor<64xi8>) with {backend = "cpu"} {
  %y = nn.clamp(%x) {low = 0.0} : tensor<64xi8>
  nn.yield(%y)
}
host.program @all_in_scratch(%x: tensor<64xi8>) {
  %y = host.call_delegate(%x) {callee = "alone"} : tensor<64xi8>
  nn.yield(%y)
}

// -----

// An operand that is needed later stays outside the scratch.
// PLAN-LABEL: host.program @read_later
// PLAN-SAME: arena = 320
host.region @first(%x: tensor<64xi8>) with {backend = "npu", driver = "npu"} {
  %y = npu.network(%x) {scratch = 256, ports = [128, 0]} : tensor<64xi8> body(%a: tensor<64xi8>) {
    %b = nn.clamp(%a) {low = 0.0} : tensor<64xi8>
    nn.yield(%b)
  } tosa(%a: tensor<64xi8>) {
    %b = npu.clamp(%a) {low = 0, high = 127} : tensor<64xi8>
    nn.yield(%b)
  }
  nn.yield(%y)
}
host.program @read_later(%x: tensor<64xi8>) {
  %y = host.call_delegate(%x) {callee = "first"} : tensor<64xi8>
  nn.yield(%y, %x)
}

// -----

// Another device's region stays as it is.
// CHECK: host.region @other({{.*}}) with {backend = "gpu", driver = "gpu"}
host.region @other(%x: tensor<4xf32>) with {backend = "gpu", driver = "gpu"} {
  %y = nn.neg(%x) : tensor<4xf32>
  nn.yield(%y)
}
