// Turns a choice into launches.
#include "kernels/common/repack.h"
#include "kernels/csr/run.h"
#include "kernels/csr/scratch.h"

namespace spmm::csr {

void run(Problem p, const Choice& choice, const Gpu& gpu, const Context& context) {
  const Scratch scratch = plan_scratch(p, choice);
  char* base = static_cast<char*>(context.allocate(scratch.bytes));
  const cudaStream_t stream = context.stream;
  if (choice.repack) {
    p.b = repack(p.b, p.dtype, p.b.batch_stride == 0 ? 1 : p.batch, p.inner, p.width,
                 base + scratch.repacked_b, stream, choice.interleaves);
    p.interleaved = choice.interleaves;
  }

  p.stores_plainly = p.is_plain_sum() && !p.interleaved &&
                     p.has_aligned_output(choice.vector, element_bytes(p.dtype));
  if (choice.expands()) return run_dense(p, choice, gpu, context);

  for (int64_t item = 0; item < p.batch; item += scratch.slab_items) {
    const Problem items = p.slab(item, scratch.slab_items, 0, p.width);
    Fallback fallback = nullptr;
    if (choice.kernel == Kernel::kPanel) {
      const PanelLayout layout{reinterpret_cast<unsigned*>(base + scratch.overflowed),
                               reinterpret_cast<int*>(base + scratch.panel_table),
                               base + scratch.panel_steps};
      launch_panel_pack(items, choice.panel, layout, stream);
      launch_panel(items, choice.panel, layout, gpu, stream);
      fallback = layout.overflowed;
    }

    for (int64_t column = 0; column < p.width; column += scratch.slab_columns) {
      const Problem slab = items.slab(0, items.batch, column, scratch.slab_columns);
      const Partials partials{reinterpret_cast<SplitRow*>(base + scratch.split_rows),
                              base + scratch.totals, scratch.chunks,
                              ceil_div(slab.width, choice.vector)};
      if (choice.kernel == Kernel::kScan) {
        launch_scan(slab, choice, gpu, partials, stream);
        continue;
      }
      if (choice.kernel == Kernel::kStaged || choice.kernel == Kernel::kPanel) {
        launch_staged(slab, choice, gpu, partials, fallback, stream);
      } else if (choice.kernel == Kernel::kPlanned) {
        launch_planned(slab, choice, gpu, partials, stream);
      } else if (choice.kernel == Kernel::kStream) {
        launch_stream(slab, choice, gpu, partials, stream);
      } else {
        launch_rows(slab, choice, partials, stream);
      }
      if (partials.chunks > 1 && choice.overlap == 0)
        launch_join(slab, choice, partials, fallback, stream);
    }
  }
}

}  // namespace spmm::csr
