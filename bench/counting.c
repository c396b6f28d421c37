/* A QEMU 7.2 plugin that prints how many instructions its guest ran. Each argument `skip=NAME` leaves a function out.
   Debian ships no header for plugins, hence the declarations. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int operation, void *counter, uint64_t amount);
void qemu_plugin_register_atexit_cb(uint64_t plugin, void (*callback)(uint64_t, void *), void *data);
size_t qemu_plugin_tb_n_insns(void *block);
void *qemu_plugin_tb_get_insn(void *block, size_t index);
const char *qemu_plugin_insn_symbol(void *instruction);

enum { ADD = 0 };
int qemu_plugin_version = 1;
static uint64_t count;
static char **skipped;
static int skipped_count;

static void on_translation(uint64_t plugin, void *block) {
  const char *function = qemu_plugin_insn_symbol(qemu_plugin_tb_get_insn(block, 0));
  for (int i = 0; function && i < skipped_count; i++)
    if (!strcmp(function, skipped[i] + strlen("skip="))) return;
  qemu_plugin_register_vcpu_tb_exec_inline(block, ADD, &count, qemu_plugin_tb_n_insns(block));
}

static void on_end(uint64_t plugin, void *data) { fprintf(stderr, "instructions %" PRIu64 "\n", count); }

int qemu_plugin_install(uint64_t plugin, void *info, int argc, char **argv) {
  skipped = argv, skipped_count = argc;
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
  qemu_plugin_register_atexit_cb(plugin, on_end, NULL);
  return 0;
}
