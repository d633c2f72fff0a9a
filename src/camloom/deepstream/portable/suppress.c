/* Thresholds and NMS for a batch, read where nvinfer left it. suppression.py has the same in NumPy.
 *
 * It calls no library, so one build runs on any Linux of the same processor. In this folder:
 *   cc -O2 -ffp-contract=off -fno-stack-protector -shared -fPIC -nostdlib suppress.c -o suppress-$(uname -m).so
 */
enum { BUCKETS = 128, MAX_CLASSES = 1 << 24 };

typedef struct {
  int rows, row_step, column_step, counted, corners, first_score, score_count;
} Layout;
typedef struct {
  float score, iou, class_id; /* a class_id below 0 leaves the row's own */
} Rule;
typedef struct {
  float picture, x1, y1, x2, y2, score, class_id, row;
} Found;
typedef struct {
  Found found;
  float iou;
  int next; /* the next row in its bucket, or -1 */
} Candidate;

static int is_finite(float x) { return x - x == 0; }
static float least(float a, float b) { return a < b ? a : b; }
static float greatest(float a, float b) { return a > b ? a : b; }
static float area(const Found* a) { return (a->x2 - a->x1) * (a->y2 - a->y1); }
static int is_better(const Found* a, const Found* b) { return a->score > b->score || (a->score == b->score && a->row < b->row); }

static float iou(const Found* a, const Found* b) {
  const float shared = greatest(least(a->x2, b->x2) - greatest(a->x1, b->x1), 0) * greatest(least(a->y2, b->y2) - greatest(a->y1, b->y1), 0);
  return shared / (area(a) + area(b) - shared);
}

/* Whether the row is a candidate. The last of `rules` is for all further classes. */
static int read_row(const float* at, const Layout* l, const Rule* rules, int last, float lowest, Candidate* c) {
  const long step = l->column_step;
  float score = at[4 * step], ceiling = score, class_id = 0;
  if (l->first_score != 4 && !(score >= lowest)) return 0;
  if (l->score_count) {
    const float* scores = at + l->first_score * step;
    float best = scores[0];
    for (int i = 0; i < l->score_count; ++i) {
      if (!is_finite(scores[i * step])) return 0;
      if (scores[i * step] > best) best = scores[i * step], class_id = i;
    }
    if (l->first_score == 4) score = ceiling = best;
    else score = best * ceiling;
  } else {
    class_id = at[5 * step];
    if (!(class_id >= 0 && class_id < MAX_CLASSES)) return 0;
    class_id = (int)class_id;
  }
  const Rule* rule = rules + (class_id < last ? (int)class_id : last);
  if (!(score >= rule->score && ceiling >= rule->score && is_finite(score))) return 0;
  const float x = at[0], y = at[step], w = at[2 * step], h = at[3 * step];
  Found* f = &c->found;
  if (l->corners) f->x1 = x, f->y1 = y, f->x2 = w, f->y2 = h;
  else f->x1 = x - w / 2, f->y1 = y - h / 2, f->x2 = x + w / 2, f->y2 = y + h / 2;
  f->score = score, f->class_id = rule->class_id < 0 ? class_id : rule->class_id, c->iou = rule->iou;
  return is_finite(f->x1) && is_finite(f->y1) && is_finite(f->x2) && is_finite(f->y2);
}

/* Keeps `kept` sorted, and within `most`. Gives 0 if the object is worse than all of a full list. */
static int insert(Found* kept, int* count, int most, const Found* found) {
  if (*count == most && !is_better(found, kept + most - 1)) return 0;
  int at = *count < most ? (*count)++ : most - 1;
  for (; at && is_better(found, kept + at - 1); --at) kept[at] = kept[at - 1];
  kept[at] = *found;
  return 1;
}

/* Greedy NMS within one bucket. Each pass unlinks what the best box suppresses, and finds the next best. */
static void suppress_bucket(Candidate* all, int first, Found* kept, int* count, int most) {
  for (const Candidate* winner = 0;;) {
    const Candidate* best = 0;
    for (int* link = &first; *link >= 0;) {
      Candidate* c = all + *link;
      if (winner && (c == winner || (c->found.class_id == winner->found.class_id && iou(&winner->found, &c->found) > winner->iou))) {
        *link = c->next;
        continue;
      }
      if (!best || is_better(&c->found, &best->found)) best = c;
      link = &c->next;
    }
    if (!best || !insert(kept, count, most, &best->found)) return;
    winner = best;
  }
}

/* `work` holds layout->rows candidates, and `out` `most` objects for each picture. Gives the number written. */
int camloom_suppress(const float* const* pictures, int count, const Layout* layout, const Rule* rules, int last, float lowest, int most, Candidate* work, Found* out) {
  int total = 0;
  for (int picture = 0; picture < count; ++picture) {
    const float* data = pictures[picture];
    int rows = layout->rows, kept = 0, used = 0;
    volatile int buckets[BUCKETS]; /* or the compiler would call memset */
    if (layout->counted) rows = *data >= rows ? rows : *data > 0 ? (int)*data : 0, ++data;
    for (int i = 0; i < BUCKETS; ++i) buckets[i] = -1;
    for (int row = 0; row < rows; ++row) {
      Candidate* c = work + used;
      if (!read_row(data + (long)row * layout->row_step, layout, rules, last, lowest, c)) continue;
      const int bucket = (int)c->found.class_id % BUCKETS;
      c->found.picture = picture, c->found.row = row, c->next = buckets[bucket], buckets[bucket] = used++;
    }
    for (int i = 0; i < BUCKETS; ++i)
      if (buckets[i] >= 0) suppress_bucket(work, buckets[i], out + total, &kept, most);
    total += kept;
  }
  return total;
}
