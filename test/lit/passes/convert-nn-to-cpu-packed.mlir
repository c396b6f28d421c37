// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{cpu="sapphirerapids"}' | filecheck %s

// The scales stay in float16. AMX is for a product that may round, and that has enough rows.
// CHECK: cpu.packed_matmul(%x) {{.*}}multiply = "u8_dot", tile = [6, 2], block_rows = 102, amx_from = 16}
// CHECK:   nn.constant {{.*}} : tensor<64x2xf16>
// CHECK: cpu.packed_matmul(%x)
// CHECK-NOT: amx_from
// CHECK: cpu.packed_matmul(%few) {{.*}}multiply = "u8_dot", tile = [4, 2], block_rows = 8}
// CHECK-NOT: amx_from
nn.graph @products(%x: tensor<100x64xf32>, %few: tensor<8x64xf32>) {
  %codes = nn.constant 3 : tensor<64x32xu8>
  %scales = nn.constant 0.5 : tensor<64x2xf16>
  %rounded = nn.packed_matmul(%x, %codes, %scales) {may_round = true} : tensor<100x64xf32>
  %exact = nn.packed_matmul(%x, %codes, %scales) : tensor<100x64xf32>
  %short = nn.packed_matmul(%few, %codes, %scales) {may_round = true} : tensor<8x64xf32>
  nn.yield(%rounded, %exact, %short)
}
