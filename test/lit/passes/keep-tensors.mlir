// RUN: intarsia-opt %s --split-input-file -p overlap-devices,keep-tensors | filecheck %s
// RUN: intarsia-opt %s --split-input-file -p overlap-devices,keep-tensors,assign-memory,check-plan | filecheck %s --check-prefix PLAN

// The input is uploaded once. The first result is read only by its device, and the last one is an output.
// CHECK-LABEL: @stays
// CHECK-NEXT:  host.upload(%x) : tensor
// CHECK:       host.download(%1) {resident = true}
// CHECK:       host.upload(%a) {resident = true}
// CHECK-NEXT:  host.upload(%x) {resident = true}
// CHECK:       host.download(%5) : tensor
// PLAN-LABEL:  @stays
// PLAN-NEXT:   host.upload(%x){{.*}}"device", [[X:[0-9]+]]]
// PLAN-NEXT:   host.submit({{.*}}"device", [[A:[0-9]+]]]
// PLAN:        host.upload({{.*}}"device", [[A]]]
// PLAN-NEXT:   host.upload(%x){{.*}}"device", [[X]]]
host.program @stays(%x: tensor<16xf32>) {
  %a = host.call_delegate(%x) {callee = "first"} : tensor<16xf32>
  %b = host.call_delegate(%a, %x) {callee = "second"} : tensor<16xf32>
  nn.yield(%b)
}
host.region @first(%x0: tensor<16xf32>) with {backend = "gpu", driver = "gpu"} attributes {keeps_tensors = true} {
  %y = host.kernel(%x0) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @second(%x0: tensor<16xf32>, %x1: tensor<16xf32>) with {backend = "gpu", driver = "gpu"} attributes {keeps_tensors = true} {
  %y = host.kernel(%x0, %x1) : tensor<16xf32> body(%a0: tensor<16xf32>, %a1: tensor<16xf32>) {
    %r = nn.add(%a0, %a1) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// The host reads the result, so its download is needed. A value that is taken twice stays for the first operand only.
// CHECK-LABEL: @read_by_the_host
// CHECK:       host.download(%1) : tensor
// CHECK:       host.upload(%a) {resident = true}
// CHECK-NEXT:  host.upload(%a) : tensor
host.program @read_by_the_host(%x: tensor<16xf32>) {
  %a = host.call_delegate(%x) {callee = "first"} : tensor<16xf32>
  %b = host.call_delegate(%a, %a) {callee = "second"} : tensor<16xf32>
  nn.yield(%a, %b)
}
host.region @first(%x0: tensor<16xf32>) with {backend = "gpu", driver = "gpu"} attributes {keeps_tensors = true} {
  %y = host.kernel(%x0) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @second(%x0: tensor<16xf32>, %x1: tensor<16xf32>) with {backend = "gpu", driver = "gpu"} attributes {keeps_tensors = true} {
  %y = host.kernel(%x0, %x1) : tensor<16xf32> body(%a0: tensor<16xf32>, %a1: tensor<16xf32>) {
    %r = nn.add(%a0, %a1) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// Nothing stays for another device, on a device that keeps no tensors, or for a region in another block.
// CHECK-LABEL: @elsewhere
// CHECK-NOT:   resident
host.program @elsewhere(%x: tensor<16xf32>, %go: tensor<i1>) {
  %a = host.call_delegate(%x) {callee = "first"} : tensor<16xf32>
  %b = host.call_delegate(%a) {callee = "second"} : tensor<16xf32>
  %c = host.call_delegate(%b) {callee = "third"} : tensor<16xf32>
  %y = nn.if(%go) : tensor<16xf32> then {
    %d = host.call_delegate(%a) {callee = "inner"} : tensor<16xf32>
    nn.yield(%d)
  } otherwise {
    nn.yield(%c)
  }
  nn.yield(%y)
}
host.region @first(%x0: tensor<16xf32>) with {backend = "gpu", driver = "gpu"} attributes {keeps_tensors = true} {
  %y = host.kernel(%x0) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @second(%x0: tensor<16xf32>) with {backend = "npu", driver = "npu"} {
  %y = host.kernel(%x0) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @third(%x0: tensor<16xf32>) with {backend = "npu", driver = "npu"} {
  %y = host.kernel(%x0) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @inner(%x0: tensor<16xf32>) with {backend = "gpu", driver = "gpu"} attributes {keeps_tensors = true} {
  %y = host.kernel(%x0) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
