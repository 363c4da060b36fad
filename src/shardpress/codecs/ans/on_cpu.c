// `ans` on the CPU.
#include "../numeric/on_cpu/symbol_reader.h"
#include "../numeric/on_cpu/symbol_writer.h"
#include "planes.h"

enum { RAW_PLANES_OFFSET = 16, MAX_STRANDS = 8, STRANDED_NBYTES = 32 << 10, MAX_STREAMS = 2, CARGO_BITS = 16 };

typedef struct {
  i64 rows, row_nbytes;
  int raw_planes, streams;  // of each row; a stream holds a coded plane
  bool has_cargo;
  i64 raw_count;  // the raw planes of all rows, less those that travel as cargo
} AnsLayout;

static AnsLayout lay_out_ans(Item item, i64 nbytes, int strands) {
  const int unit = unit_nbytes(item), streams = unit == 8 ? 2 : 1, raw_planes = unit - streams;
  const i64 rows = parts_in(nbytes, unit * ROW_LENGTH);
  const bool has_cargo = raw_planes && strands == MAX_STRANDS;
  return (AnsLayout){rows, unit * ROW_LENGTH, raw_planes, streams, has_cargo, rows * raw_planes - has_cargo * streams};
}

static i64 encode_ans_body(Item item, Bytes content, Room out, u8* scratch, const void* options) {
  const int strands = content.size < STRANDED_NBYTES ? 1 : MAX_STRANDS;
  const AnsLayout layout = lay_out_ans(item, content.size, strands);
  i64 position = RAW_PLANES_OFFSET + layout.raw_count * ROW_LENGTH;
  if (position > out.size) return NO_ROOM;
  out.data[MODE_OFFSET] = strands;
  memset(out.data + HEADER_NBYTES + item.phase, 0, RAW_PLANES_OFFSET - HEADER_NBYTES - item.phase);

  Plane *raw = (Plane*)(out.data + RAW_PLANES_OFFSET), *symbols = (Plane*)scratch, cargo[MAX_STREAMS];
  for (i64 index = 0; index < layout.rows; index++) {
    _Alignas(64) Plane planes[MAX_PLANES];
    u8 padded[MAX_PLANES * ROW_LENGTH];
    const u8* row = take(&content, layout.row_nbytes);
    if (!row) row = memcpy(memset(padded, 0, sizeof padded), content.data, content.size);
    if (item.kind == INTEGER) {
      memcpy(symbols[index], row, ROW_LENGTH);
      continue;
    }
    split_floats(row, item, planes);
    for (int plane = 0; plane < layout.raw_planes; plane++) {
      const i64 at = index * layout.raw_planes + plane;
      u8* target = at < layout.raw_count ? raw[at] : cargo[at - layout.raw_count];
      memcpy(target, planes[byte_of_plane(plane, item)], ROW_LENGTH);
    }
    for (int stream = 0; stream < layout.streams; stream++) {
      const u8* coded = planes[byte_of_plane(layout.raw_planes + stream, item)];
      memcpy(symbols[stream * layout.rows + index], coded, ROW_LENGTH);
    }
  }
  for (int stream = 0; stream < layout.streams && position != NO_ROOM; stream++)
    position = write_stream(scratch + stream * layout.rows * ROW_LENGTH, layout.rows, strands,
                            layout.has_cargo ? cargo[stream] : NULL, out, position);
  return position;
}

// Adds a row's raw planes to its coded ones, and writes its content.
static void put_row(Item item, AnsLayout layout, const u8* raw, Plane* cargo, Plane* planes, i64 index, Room out) {
  const i64 start = index * layout.row_nbytes, nbytes = smaller(out.size - start, layout.row_nbytes);
  for (int plane = 0; plane < layout.raw_planes; plane++) {
    const i64 at = index * layout.raw_planes + plane;
    const u8* source = at < layout.raw_count ? raw + at * ROW_LENGTH : cargo[at - layout.raw_count];
    memcpy(planes[byte_of_plane(plane, item)], source, ROW_LENGTH);
  }
  u8 row[MAX_PLANES * ROW_LENGTH];
  if (item.kind != INTEGER) join_floats(planes, item, row);
  memcpy(out.data + start, item.kind == INTEGER ? planes[0] : row, nbytes);
}

static bool decode_ans_body(Item item, int strands, Bytes body, Room out, const void* options) {
  if (strands != 1 && strands != MAX_STRANDS) return false;
  const AnsLayout layout = lay_out_ans(item, out.size, strands);
  if (!take(&body, RAW_PLANES_OFFSET - HEADER_NBYTES - item.phase)) return false;
  const u8* raw = take(&body, layout.raw_count * ROW_LENGTH);
  SymbolReader readers[MAX_STREAMS];
  for (int stream = 0; stream < layout.streams; stream++)
    if (!raw || !open_stream(&readers[stream], &body, strands)) return false;
  if (body.size) return false;

  _Alignas(64) Plane planes[MAX_PLANES], cargo[MAX_STREAMS];
  for (int strand = 0; strand < strands; strand++) {
    for (int stream = 0; stream < layout.streams; stream++)
      if (!open_next_strand(&readers[stream])) return false;
    for (i64 index = strand * layout.rows / strands; index < (strand + 1) * layout.rows / strands; index++) {
      for (int stream = 0; stream < layout.streams; stream++)
        if (!read_row(&readers[stream], planes[byte_of_plane(layout.raw_planes + stream, item)])) return false;
      if (index < layout.rows - 1) put_row(item, layout, raw, cargo, planes, index, out);
    }
    for (int stream = 0; stream < layout.streams; stream++) {
      if (!is_spent(&readers[stream], layout.has_cargo ? CARGO_BITS : 0)) return false;
      for (int lane = 0; lane < STATES; lane++)
        store(cargo[stream] + 2 * (strand * STATES + lane), 2, readers[stream].states[lane] - LOWEST_STATE);
    }
  }
  put_row(item, layout, raw, cargo, planes, layout.rows - 1, out);  // the last row has waited for its cargo
  return true;
}

i64 ans_encode(const Batch* batch, i64 row) { return encode_chunk(batch, row, encode_ans_body); }
i64 ans_decode(const Batch* batch, i64 row) { return decode_chunk(batch, row, decode_ans_body); }
