// heatmappeaks: an in-place GstBaseTransform, shaped like DeepStream's dsexample.
//
// A buffer holds a batch of float32 heatmaps. The element replaces them by their max-pooled scores, and posts their
// peaks on the bus.
#include <gst/base/gstbasetransform.h>

#include <stdexcept>

#include "heatmap_stage.h"

#define PACKAGE "heatmappeaks"
#define CAPS "application/x-heatmap, channels=(int)[1,65535], height=(int)[1,32768], width=(int)[1,32768]"

G_DECLARE_FINAL_TYPE(GstHeatmapPeaks, gst_heatmap_peaks, GST, HEATMAP_PEAKS, GstBaseTransform)

struct _GstHeatmapPeaks {
  GstBaseTransform parent;
  HeatmapOptions properties, in_use;  // the first are taken over when the caps come
  HeatmapStage* stage;
};

G_DEFINE_TYPE(GstHeatmapPeaks, gst_heatmap_peaks, GST_TYPE_BASE_TRANSFORM)

enum { PROP_GPU_ID = 1, PROP_BATCH_SIZE, PROP_WINDOW, PROP_MAX_PEAKS, PROP_GAIN, PROP_THRESHOLD };

static int* int_property(GObject* object, guint id) {
  HeatmapOptions& o = GST_HEATMAP_PEAKS(object)->properties;
  return id == PROP_GPU_ID ? &o.gpu_id : id == PROP_BATCH_SIZE ? &o.batch_size : id == PROP_WINDOW ? &o.window : &o.max_peaks;
}

static float* float_property(GObject* object, guint id) {
  HeatmapOptions& o = GST_HEATMAP_PEAKS(object)->properties;
  return id == PROP_GAIN ? &o.gain : &o.threshold;
}

static void set_property(GObject* object, guint id, const GValue* value, GParamSpec*) {
  if (G_VALUE_HOLDS_INT(value)) *int_property(object, id) = g_value_get_int(value);
  else *float_property(object, id) = g_value_get_float(value);
}

static void get_property(GObject* object, guint id, GValue* value, GParamSpec*) {
  if (G_VALUE_HOLDS_INT(value)) g_value_set_int(value, *int_property(object, id));
  else g_value_set_float(value, *float_property(object, id));
}

static gboolean stop(GstBaseTransform* base) {
  GstHeatmapPeaks* self = GST_HEATMAP_PEAKS(base);
  delete self->stage;
  self->stage = nullptr;
  return TRUE;
}

static gboolean set_caps(GstBaseTransform* base, GstCaps* caps, GstCaps*) {
  GstHeatmapPeaks* self = GST_HEATMAP_PEAKS(base);
  HeatmapOptions& o = self->in_use = self->properties;
  stop(base);
  try {
    if (!gst_structure_get(gst_caps_get_structure(caps, 0), "channels", G_TYPE_INT, &o.channels, "height", G_TYPE_INT, &o.height, "width", G_TYPE_INT, &o.width, nullptr))
      throw std::runtime_error("the caps must give channels, height and width");
    self->stage = new HeatmapStage(o);
  } catch (const std::exception& error) {
    GST_ELEMENT_ERROR(self, LIBRARY, INIT, ("%s", error.what()), (nullptr));
  }
  return self->stage != nullptr;
}

// Where dsexample attaches its objects.
static void post_peaks(GstHeatmapPeaks* self, GstBuffer* buffer, const std::vector<Peak>& peaks) {
  GValue list = G_VALUE_INIT;
  gst_value_array_init(&list, peaks.size());
  for (const Peak& peak : peaks) {
    GValue item = G_VALUE_INIT;
    g_value_init(&item, GST_TYPE_STRUCTURE);
    g_value_take_boxed(&item, gst_structure_new("peak", "image", G_TYPE_INT, peak.image, "channel", G_TYPE_INT, peak.channel, "x", G_TYPE_INT, peak.x,
                                                "y", G_TYPE_INT, peak.y, "score", G_TYPE_DOUBLE, double(peak.score), nullptr));
    gst_value_array_append_and_take_value(&list, &item);
  }
  GstStructure* message = gst_structure_new("heatmap-peaks", "pts", GST_TYPE_CLOCK_TIME, GST_BUFFER_PTS(buffer), nullptr);
  gst_structure_take_value(message, "peaks", &list);
  gst_element_post_message(GST_ELEMENT(self), gst_message_new_element(GST_OBJECT(self), message));
}

static GstFlowReturn transform_ip(GstBaseTransform* base, GstBuffer* buffer) {
  GstHeatmapPeaks* self = GST_HEATMAP_PEAKS(base);
  if (!self->stage) return GST_FLOW_NOT_NEGOTIATED;
  const gsize size = gst_buffer_get_size(buffer), each = self->in_use.image_bytes();
  if (!size || size % each || size / each > gsize(self->in_use.batch_size)) {
    GST_ELEMENT_ERROR(self, STREAM, FORMAT, ("a buffer has %zu bytes; it must hold 1 to %d (batch-size) heatmaps of %zu", size, self->in_use.batch_size, each), (nullptr));
    return GST_FLOW_ERROR;
  }
  GstMapInfo map;
  if (!gst_buffer_map(buffer, &map, GST_MAP_READWRITE)) {
    GST_ELEMENT_ERROR(self, RESOURCE, FAILED, ("a buffer cannot be mapped"), (nullptr));
    return GST_FLOW_ERROR;
  }
  GstFlowReturn flow = GST_FLOW_OK;
  try {
    float* heatmaps = reinterpret_cast<float*>(map.data);
    post_peaks(self, buffer, self->stage->run(heatmaps, size / each, heatmaps));
  } catch (const std::exception& error) {
    GST_ELEMENT_ERROR(self, LIBRARY, FAILED, ("%s", error.what()), (nullptr));
    flow = GST_FLOW_ERROR;
  }
  gst_buffer_unmap(buffer, &map);
  return flow;
}

static void gst_heatmap_peaks_class_init(GstHeatmapPeaksClass* type) {
  GObjectClass* object = G_OBJECT_CLASS(type);
  object->set_property = set_property, object->get_property = get_property;
  const auto flags = GParamFlags(G_PARAM_READWRITE | G_PARAM_CONSTRUCT | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_READY);
  g_object_class_install_property(object, PROP_GPU_ID, g_param_spec_int("gpu-id", "GPU", "The GPU that does the work", 0, 255, 0, flags));
  g_object_class_install_property(object, PROP_BATCH_SIZE, g_param_spec_int("batch-size", "Batch size", "The most heatmaps in a buffer", 1, 1024, 16, flags));
  g_object_class_install_property(object, PROP_WINDOW, g_param_spec_int("window", "Window", "The side of the pooling window, which is odd", 1, 255, 3, flags));
  g_object_class_install_property(object, PROP_MAX_PEAKS, g_param_spec_int("max-peaks", "Peaks", "The most peaks in a heatmap", 1, 10000, 100, flags));
  g_object_class_install_property(object, PROP_GAIN, g_param_spec_float("gain", "Gain", "Multiplies each cell before the sigmoid", -1e6, 1e6, 1, flags));
  g_object_class_install_property(object, PROP_THRESHOLD, g_param_spec_float("threshold", "Threshold", "The lowest score of a peak", 0, 1, 0.6, flags));

  static GstStaticPadTemplate sink = GST_STATIC_PAD_TEMPLATE("sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS(CAPS));
  static GstStaticPadTemplate source = GST_STATIC_PAD_TEMPLATE("src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS(CAPS));
  GstElementClass* element = GST_ELEMENT_CLASS(type);
  gst_element_class_add_static_pad_template(element, &sink);
  gst_element_class_add_static_pad_template(element, &source);
  gst_element_class_set_static_metadata(element, "Heatmap peaks", "Filter/Analyzer", "Max-pools heatmaps and finds their peaks on a GPU", "camloom");

  GstBaseTransformClass* transform = GST_BASE_TRANSFORM_CLASS(type);
  transform->set_caps = set_caps, transform->transform_ip = transform_ip, transform->stop = stop;
}

static void gst_heatmap_peaks_init(GstHeatmapPeaks* self) { gst_base_transform_set_in_place(GST_BASE_TRANSFORM(self), TRUE); }

static gboolean plugin_init(GstPlugin* plugin) { return gst_element_register(plugin, "heatmappeaks", GST_RANK_NONE, gst_heatmap_peaks_get_type()); }

GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, heatmappeaks, "camloom's kernels in a C++ element", plugin_init, "1.0", "Apache 2.0", "camloom", "camloom")
