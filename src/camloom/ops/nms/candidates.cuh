// The lists that the first kernel of NMS or YOLO decoding fills, and that camloom_suppress empties.
#pragma once
#include "../ranking.cuh"

namespace camloom {

// Adds a row to its image's candidates, unless it holds NaN or infinity. The order of the list is arbitrary.
template <class Args>
CAMLOOM_INLINE void offer(const Args& a, i64 image, int row, float score, i64 label, float4 box) {
  if (!(is_finite(score) && is_finite(box.x) && is_finite(box.y) && is_finite(box.z) && is_finite(box.w))) return;
  const i64 first = image * a.rows;
  a.keys[first + atomicAdd(&a.found[image], 1)] = make_key(score, row);
  a.row_boxes[first + row] = box;
  a.row_classes[first + row] = label;
}

}  // namespace camloom
