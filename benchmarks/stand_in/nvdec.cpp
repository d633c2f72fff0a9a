// The driver's decoding calls without a GPU, for H.264 with one reference and no reordering.
// A "picture" is eight bytes: a hash of its packet and of the surface that it refers to. So a picture that is built from
// the wrong surface shows. A packet that ends in "DAMAGE" is patched up from the last surface written, whoever's it is.
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <unistd.h>

namespace {
struct Packet { int64_t flags, size; const uint8_t* data; };
struct Format { int32_t codec, rate[2]; uint8_t progressive, bits[2], surfaces; int32_t coded[2], area[4], chroma; };
struct Reference { int32_t surface, number, is_long, is_missing, is_used, order[2]; };
struct Picture {
  int32_t mbs[2], surface, fields[3], size;
  const uint8_t* data;
  int32_t slices;
  const int32_t* offsets;
  int32_t is_reference, is_intra, unused[36], most_references, others[17], order[2];
  Reference references[16];
};
using Callback = int (*)(void*, void*);
struct ParserOptions { int32_t numbers[10]; void* user; Callback on_sequence, on_decode, on_display; };
struct Parser { ParserOptions options; Format format; bool is_new; int surfaces, last, order; };
struct Decoder { int64_t surfaces; uint64_t pictures[32], last; int32_t status[32]; };
struct Copy { int64_t source_place[4]; const void* source; int64_t source_rest[2], target_place[4]; void* target; };

struct Bits {
  const uint8_t* data;
  int at = 0;
  int read(int count) {
    int value = 0;
    for (; count--; ++at) value = value << 1 | (data[at / 8] >> (7 - at % 8) & 1);
    return value;
  }
  int golomb() {
    int zeros = 0;
    while (!read(1)) ++zeros;
    return (1 << zeros | read(zeros)) - 1;
  }
};

Format read_format(const uint8_t* sequence_header) {
  Bits bits{sequence_header};
  const int profile = bits.read(24) >> 16;
  bits.golomb();
  if (profile >= 100) bits.golomb(), bits.golomb(), bits.golomb(), bits.read(2);
  bits.golomb();
  if (bits.golomb() == 0) bits.golomb();
  Format format{4, {25, 1}, 1, {0, 0}, uint8_t(bits.golomb() + 1), {}, {}, 1};
  bits.read(1);
  for (int axis : {0, 1}) format.area[2 + axis] = format.coded[axis] = 16 * (bits.golomb() + 1);
  bits.read(2);
  if (bits.read(1))
    for (int axis : {0, 1}) bits.golomb(), format.area[2 + axis] -= 2 * bits.golomb();
  return format;
}
}  // namespace

extern "C" {
std::atomic<int> decoders, most_decoders{1 << 20}, decoders_made, opening_us, failing_decodes;

int cuvidCreateVideoParser(Parser** parser, ParserOptions* options) { return *parser = new Parser{*options}, 0; }
int cuvidDestroyVideoParser(Parser* parser) { return delete parser, 0; }

int cuvidParseVideoData(Parser* parser, Packet* packet) {
  const ParserOptions& options = parser->options;
  if (options.numbers[0] != 4) return 0;
  if (!packet->size) parser->surfaces = 0;
  for (int32_t at = 0; at + 4 < packet->size; ++at) {
    if (memcmp(packet->data + at, "\0\0\1", 3)) continue;
    const int kind = packet->data[at + 3] & 31;
    if (kind == 7) parser->format = read_format(packet->data + at + 4), parser->is_new = true;
    if (kind != 1 && kind != 5) continue;
    if (!parser->surfaces && parser->is_new) {
      parser->surfaces = options.on_sequence(options.user, &parser->format), parser->last = -1;
      if (!parser->surfaces) return 999;
    }
    if (!parser->surfaces) return 0;
    Picture picture{{parser->format.coded[0] / 16, parser->format.coded[1] / 16}, (parser->last + 1) % parser->surfaces};
    picture.data = packet->data + at, picture.size = packet->size - at, picture.slices = 1;
    const int32_t offset = 0;
    picture.offsets = &offset, picture.is_intra = kind == 5, picture.most_references = parser->format.surfaces - 1;
    picture.order[0] = parser->order = kind == 5 ? 0 : parser->order + 2;
    for (Reference& reference : picture.references) reference.surface = -1;
    if (kind == 1) picture.references[0].surface = parser->last, picture.references[0].is_used = 3;
    int32_t shown = parser->last = picture.surface;
    parser->is_new = false;
    return options.on_decode(options.user, &picture) && (!options.on_display || options.on_display(options.user, &shown))
               ? 0 : 999;
  }
  return 0;
}

int cuvidCreateDecoder(Decoder** decoder, int64_t* options) {
  if (decoders >= most_decoders) return 2;
  usleep(opening_us);
  return ++decoders, ++decoders_made, *decoder = new Decoder{options[2]}, 0;
}
int cuvidDestroyDecoder(Decoder* decoder) { return --decoders, delete decoder, 0; }

int cuvidDecodePicture(Decoder* decoder, Picture* picture) {
  const int reference = picture->references[0].surface;
  if (picture->surface >= decoder->surfaces || reference >= decoder->surfaces) return 1;
  if (failing_decodes > 0 && failing_decodes-- > 0) return 999;
  const std::string_view data(reinterpret_cast<const char*>(picture->data), picture->size);
  const bool is_damaged = data.size() > 6 && data.substr(data.size() - 6) == "DAMAGE";
  uint64_t hash = is_damaged ? decoder->last : reference < 0 ? 0 : decoder->pictures[reference];
  for (char byte : data.substr(0, 32)) hash = hash * 1000003 + uint8_t(byte);
  decoder->last = decoder->pictures[picture->surface] = hash;
  decoder->status[picture->surface] = is_damaged ? 9 : 2;
  return 0;
}

int cuvidMapVideoFrame64(Decoder* decoder, int surface, uint64_t** picture) {
  return *picture = &decoder->pictures[surface], 0;
}
int cuvidUnmapVideoFrame64() { return 0; }
int cuvidGetDecodeStatus(Decoder* decoder, int surface, int32_t* status) { return *status = decoder->status[surface], 0; }
int cuMemcpy2DAsync_v2(Copy* copy) { return memcpy(copy->target, copy->source, 8), 0; }
int cuMemcpyDtoH_v2(void* target, const void* source, size_t size) {
  return memcpy(memset(target, 0, size), source, 8), 0;
}
int cuStreamSynchronize() { return 0; }
int cuGetErrorName() { return 0; }
}
