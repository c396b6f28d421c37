// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{cpu="sapphirerapids"}' | filecheck %s --check-prefix=SPEED
// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{cpu="sapphirerapids" prefer="size" winograd=false}' | filecheck %s --check-prefix=SIZE

// AMX pads the depth to whole tiles, so a small artifact does without it here.
// SPEED-LABEL: @bytes
// SPEED-NEXT:  cpu.matmul{{.*}} tile = [32, 2], amx = true, padded_steps = 16
// SIZE-LABEL:  @bytes
// SIZE-NOT:    amx
nn.graph @bytes(%x: tensor<120x100xi8>) {
  %w = nn.constant 3 : tensor<100x64xi8>
  %y = nn.matmul(%x, %w) : tensor<120x64xi32>
  nn.yield(%y)
}

// One row gains nothing from the tiles.
// SPEED-LABEL: @one_row
// SPEED-NOT:   amx
// SIZE-LABEL:  @one_row
nn.graph @one_row(%x: tensor<1x128xi8>) {
  %w = nn.constant 3 : tensor<128x64xi8>
  %y = nn.matmul(%x, %w) : tensor<1x64xi32>
  nn.yield(%y)
}

// Large filters on a small image are transformed by the kernel, unless Winograd is ruled out.
// SPEED-LABEL: @large_filters
// SPEED-NEXT:  cpu.winograd{{.*}} filter_steps = 64, in_registers = true
// SIZE-LABEL:  @large_filters
// SIZE-NOT:    cpu.winograd
nn.graph @large_filters(%x: tensor<1x9x9x256xf32>) {
  %w = nn.constant 0.1 : tensor<256x3x3x256xf32>
  %y = nn.conv(%x, %w) {layout = "nhwc"} : tensor<1x7x7x256xf32>
  nn.yield(%y)
}
