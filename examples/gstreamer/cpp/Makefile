# make && GST_PLUGIN_PATH=$PWD gst-inspect-1.0 heatmappeaks
#
# OPS is camloom's folder ops/c. Where camloom is not installed, copy the whole of ops/ and run: make OPS=ops/c
OPS ?= $(shell python3 -c 'from camloom import ops; print(ops.get_include())')
# Machine code for a T4, and PTX from which the driver makes it for any later card.
ARCH ?= sm_75
NVCC ?= nvcc
NVCCFLAGS = -O2 -std=c++17 -arch=$(ARCH) -I"$(OPS)" -Xcompiler=-fPIC
GST = gstreamer-base-1.0

libgstheatmappeaks.so: gstheatmappeaks.o heatmap_stage.o camloom_ops.o
	$(NVCC) -arch=$(ARCH) -shared $^ -o $@ $(LDFLAGS) $(shell pkg-config --libs $(GST))

gstheatmappeaks.o: gstheatmappeaks.cpp heatmap_stage.h
	$(CXX) -O2 -std=c++17 -Wall -fPIC $(shell pkg-config --cflags $(GST)) -c $< -o $@

heatmap_stage.o: heatmap_stage.cu heatmap_stage.h
	$(NVCC) $(NVCCFLAGS) -c $< -o $@

camloom_ops.o:
	$(NVCC) $(NVCCFLAGS) -c "$(OPS)/camloom_ops.cu" -o $@

clean:
	rm -f *.o *.so
.PHONY: clean
