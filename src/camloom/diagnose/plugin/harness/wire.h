// The pipes to camloom (see process.py), and memory whose misuse can be named.
#pragma once
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

namespace harness {

using Bytes = std::string;

// A frame is a tag, a 64-bit number and, unless the tag is kNumber, that many bytes.
enum Tag : char { kNumber = 'n', kBytes = 'b', kMethod = 'm', kFault = 'f', kTouched = 't', kEnd = '.' };
static int requests, replies;

static void writeAll(void const* data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = write(replies, static_cast<char const*>(data) + done, size - done);
    if (count <= 0) _exit(0);
    done += count;
  }
}

static void readAll(void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = read(requests, static_cast<char*>(data) + done, size - done);
    if (count <= 0) _exit(0);
    done += count;
  }
}

static void frame(Tag tag, int64_t number, void const* data = nullptr) {
  char head[9] = {tag};
  memcpy(head + 1, &number, 8);
  writeAll(head, sizeof head);
  if (data) writeAll(data, number);
}

static void putNumber(int64_t number) { frame(kNumber, number); }
static void putBytes(Bytes const& bytes) { frame(kBytes, bytes.size(), bytes.data()); }
static void putText(char const* text) { putBytes(text ? text : ""); }

static int64_t takeNumber() {
  int64_t number;
  readAll(&number, 8);
  return number;
}

static Bytes takeBytes() {
  Bytes bytes(takeNumber(), '\0');
  readAll(&bytes[0], bytes.size());
  return bytes;
}

// Said before each call of the plugin, so that camloom knows where a crash or a hang was.
static void entering(char const* method) { frame(kMethod, strlen(method), method); }
template <class T>
static T* entering(char const* method, T* object) {
  return entering(method), object;
}
#define CALL(object, method, ...) (entering(#method, object)->method(__VA_ARGS__))

// Ends a request. The kind "unrun" is for what the harness cannot do, and is no fault of the plugin.
struct Fault {
  char const* kind;
  std::string text;
};

static void succeeds(int status) {
  if (status) throw Fault{"error", "it returns the error " + std::to_string(status)};
}

template <class T>
static T* given(T* pointer) {
  if (!pointer) throw Fault{"error", "it returns null"};
  return pointer;
}

// Whether this points into the frame of a function that has returned.
static bool onStack(void const* pointer) {
  pthread_attr_t attributes;
  void* low;
  size_t size;
  if (pthread_getattr_np(pthread_self(), &attributes)) return false;
  pthread_attr_getstack(&attributes, &low, &size);
  pthread_attr_destroy(&attributes);
  return pointer >= low && pointer < __builtin_frame_address(0);
}

// Addresses that the plugin must not touch. process.py knows the labels.
struct Forbidden {
  uintptr_t start, size;
  char const* label;
};
static std::vector<Forbidden> forbidden;

static void onBadAddress(int, siginfo_t* info, void*) {
  for (size_t i = forbidden.size(); i--;) {
    if (reinterpret_cast<uintptr_t>(info->si_addr) - forbidden[i].start >= forbidden[i].size) continue;
    frame(kTouched, strlen(forbidden[i].label), forbidden[i].label);
    break;
  }
}  // The access is made again, and now ends the process.

static void watchAddresses() {
  struct sigaction action = {};
  action.sa_sigaction = onBadAddress;
  action.sa_flags = SA_SIGINFO | SA_RESETHAND;
  sigaction(SIGSEGV, &action, nullptr);
}

// Bytes that end where unreadable memory begins. They are never unmapped, since the process is short-lived.
struct Fenced {
  static constexpr size_t kFence = 1 << 20;
  char *pages, *data;
  size_t size, mapped;

  Fenced(Bytes const& bytes, char const* label) : size(bytes.size()), mapped((size / kFence + 1) * kFence) {
    void* memory = mmap(nullptr, mapped + kFence, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, mapped, PROT_READ | PROT_WRITE)) throw Fault{"unrun", "out of memory"};
    pages = static_cast<char*>(memory);
    data = pages + mapped - size;
    memcpy(data, bytes.data(), size);
    forbidden.push_back({reinterpret_cast<uintptr_t>(pages + mapped), kFence, label});
  }

  void release() {
    mprotect(pages, mapped, PROT_NONE);
    forbidden.push_back({reinterpret_cast<uintptr_t>(pages), mapped, "released"});
  }
};

}  // namespace harness
