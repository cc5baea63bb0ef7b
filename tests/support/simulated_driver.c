/* A simulated NVIDIA driver, which real TensorFlow accepts. "Device memory" is host memory, and
 * kernels are accepted but NEVER RUN. One library is built for each of these macros:
 *
 *   -DDRIVER    libcuda.so.1
 *   -DNVML      libnvidia-ml.so.1
 *   -DRUNTIME   libcudart.so.12, a stand-in that lets TensorFlow get as far as launching kernels
 *   -DCUDNN     libcudnn.so.N, a stand-in that only starts, which XLA asks for before it compiles
 *
 * The environment shapes it:
 *
 *   SIM_GPUS=1  SIM_CAPABILITY=75  SIM_CUDA=12090  SIM_COMPUTE_MODE=0  SIM_VIRTUAL_MEMORY=1
 *   SIM_CUDNN=9.10.2  CUDA_VISIBLE_DEVICES
 *   SIM_FAIL=cuInit:100,cuCtxSetCurrent:hang,nvmlInit_v2:crash
 *   SIM_USE=folder  SIM_BUSY=90  SIM_MIG=0  SIM_INSTANCES=0  SIM_LOST=-1
 *   SIM_NVML_START_MS=0  SIM_NVML_IDLE=0
 *
 * NVML measures use only if SIM_USE is set. There, a file GPU.PID stands for a living process's
 * context, and holds how busy it keeps that GPU: 0 at first, and SIM_BUSY once it has launched a
 * kernel. A test's program may also write such a file itself. With no context, a GPU reads
 * SIM_NVML_IDLE percent. Under SIM_MIG the first GPU has SIM_INSTANCES instances, and the files
 * number them from 100. The GPU with the index SIM_LOST has fallen off the bus.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int setting(const char *name, int fallback) {
  const char *value = getenv(name);
  return value && *value ? atoi(value) : fallback;
}
#define CAPABILITY setting("SIM_CAPABILITY", 75)
#define CUDA_VERSION setting("SIM_CUDA", 12090)
#define MEMORY ((size_t)2048 << 20)
#define MULTIPROCESSORS 72

/* Like the real driver, stop at the first entry of the mask that names no GPU. -1 for a repeat. */
static int visible_gpus(void) {
  int present = setting("SIM_GPUS", 1), count = 0, seen = 0;
  char *mask = getenv("CUDA_VISIBLE_DEVICES"), *end;
  if (!mask) return present;
  for (;; mask = end + 1) {
    long index = strtol(mask, &end, 10);
    if (end == mask || index < 0 || index >= present) return count;
    if (seen & 1 << index) return -1;
    seen |= 1 << index;
    count++;
    if (*end != ',') return count;
  }
}

static int staged_failure(const char *function) {
  char key[100];
  snprintf(key, sizeof key, "%s:", function);
  const char *all = getenv("SIM_FAIL"), *entry = all ? strstr(all, key) : NULL;
  if (!entry) return 0;
  entry += strlen(key);
  if (!strncmp(entry, "crash", 5)) abort();
  if (!strncmp(entry, "hang", 4)) sleep(600);
  return atoi(entry);
}

/* Defines an API function that does `body` and succeeds, unless SIM_FAIL says otherwise. */
#define API(name, parameters, ...) \
  int name parameters { int code = staged_failure(#name); if (code) return code; __VA_ARGS__; return 0; }
#define ACCEPT(name) API(name, (void))
#define CREATE(name) API(name, (void **handle), *handle = calloc(1, 64))
#define UNSUPPORTED(name, code) int name(void) { return code; }

/* Notes this process's use of a GPU, which is numbered as CUDA_VISIBLE_DEVICES has it. */
static void note_use(int gpu, int busy) {
  static int noted[16];
  char path[4096], *mask = getenv("CUDA_VISIBLE_DEVICES");
  if (!getenv("SIM_USE") || noted[gpu] > busy) return;
  noted[gpu] = busy + 1;
  for (int skip = gpu; mask && skip--;) mask = strchr(mask, ',') + 1;
  snprintf(path, sizeof path, "%s/%d.%d", getenv("SIM_USE"), mask ? atoi(mask) : gpu, getpid());
  FILE *file = fopen(path, "w");
  if (file) { fprintf(file, "%d", busy); fclose(file); }
}

#ifdef NVML
/* A handle is the GPU's index plus one. */
struct use { unsigned busy, count, pids[64]; };
static struct use use_of(long handle) {
  struct use use = {0};
  DIR *folder = getenv("SIM_USE") ? opendir(getenv("SIM_USE")) : NULL;
  for (struct dirent *entry; folder && (entry = readdir(folder)) && use.count < 64;) {
    char path[4400];
    int gpu, pid, busy = 0;
    if (sscanf(entry->d_name, "%d.%d", &gpu, &pid) != 2 || gpu != handle - 1 || kill(pid, 0)) continue;
    snprintf(path, sizeof path, "%s/%s", getenv("SIM_USE"), entry->d_name);
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%d", &busy) == 1 && busy > use.busy) use.busy = busy;
    if (file) fclose(file);
    use.pids[use.count++] = pid;
  }
  if (folder) closedir(folder);
  return use;
}
API(nvmlDeviceGetCount_v2, (unsigned *count), *count = setting("SIM_GPUS", 1))
API(nvmlDeviceGetHandleByIndex_v2, (unsigned index, long *handle),
    if (index == setting("SIM_LOST", -1)) return 15;
    *handle = index + 1)
API(nvmlDeviceGetMaxMigDeviceCount, (long gpu, unsigned *count), *count = 7)
API(nvmlDeviceGetMigDeviceHandleByIndex, (long gpu, unsigned index, long *handle),
    if (gpu != 1 || index >= setting("SIM_INSTANCES", 0)) return 6;
    *handle = index + 101)
API(nvmlDeviceGetName, (long gpu, char *text, unsigned size), snprintf(text, size, "Simulated GPU"))
API(nvmlDeviceGetUUID, (long gpu, char *text, unsigned size),
    snprintf(text, size, "%s-%08lx", gpu > 100 ? "MIG" : "GPU", gpu * 0x1010101))
API(nvmlDeviceGetMigMode, (long gpu, unsigned *now, unsigned *next), if (!(*now = *next = setting("SIM_MIG", 0))) return 3)
API(nvmlDeviceGetUtilizationRates, (long gpu, unsigned *percent),
    if (!getenv("SIM_USE") || setting("SIM_MIG", 0)) return 3;
    struct use use = use_of(gpu);
    percent[0] = percent[1] = use.count ? use.busy : setting("SIM_NVML_IDLE", 0))
/* Total, free and used. */
API(nvmlDeviceGetMemoryInfo, (long gpu, uint64_t *bytes),
    bytes[0] = MEMORY; bytes[2] = use_of(gpu).count ? MEMORY / 4 * 3 : 0; bytes[1] = MEMORY - bytes[2])
struct process { unsigned pid; uint64_t memory; };
API(nvmlDeviceGetComputeRunningProcesses, (long gpu, unsigned *count, struct process *processes),
    struct use use = use_of(gpu);
    unsigned room = *count;
    if ((*count = use.count) > room) return 7;
    while (use.count--) processes[use.count].pid = use.pids[use.count])
API(nvmlInit_v2, (void), usleep(1000 * setting("SIM_NVML_START_MS", 0)))
ACCEPT(nvmlShutdown)
const char *nvmlErrorString(int code) { return code == 18 ? "Driver/library version mismatch" : "simulated error"; }
API(nvmlDeviceGetHandleByPciBusId_v2, (const char *id, void **handle), *handle = (void *)1)
API(nvmlSystemGetDriverVersion, (char *text, unsigned size), snprintf(text, size, "575.57.08"))
API(nvmlDeviceGetCurrPcieLinkGeneration, (void *gpu, unsigned *value), *value = 3)
API(nvmlDeviceGetCurrPcieLinkWidth, (void *gpu, unsigned *value), *value = 16)
/* Records of 40 bytes, each saying "no NVLinks". */
API(nvmlDeviceGetFieldValues, (void *gpu, int count, char *record),
    for (; count--; record += 40) { memset(record + 8, 0, 32); record[24] = 1; })
UNSUPPORTED(nvmlDeviceGetNvLinkState, 3) UNSUPPORTED(nvmlDeviceGetGpuFabricInfoV, 3)
#endif

#if defined DRIVER || defined RUNTIME
static int attribute(int which, int gpu) {
  switch (which) {
    case 1: case 2: case 3: case 39: return 1024;              /* threads of a block or an SM */
    case 4: return 64;                                         /* block z */
    case 5: return INT32_MAX;                                  /* grid x */
    case 6: case 7: return 65535;                              /* grid y and z */
    case 8: return 49152;                                      /* shared memory of a block */
    case 9: case 12: case 81: case 82: case 97: return 65536;  /* other memories, registers */
    case 10: return 32;                                        /* warp */
    case 13: return 1770000;                                   /* clock, kHz */
    case 16: return MULTIPROCESSORS;
    case 20: return setting("SIM_COMPUTE_MODE", 0);
    case 33: return 0xA3 + gpu;                                /* PCI bus */
    case 36: return 7001000;                                   /* memory clock */
    case 37: return 384;                                       /* bus width */
    case 38: return 6 << 20;                                   /* L2 cache */
    case 41: return 1;                                         /* unified addresses */
    case 102: return setting("SIM_VIRTUAL_MEMORY", 1);
    case 75: return CAPABILITY / 10;
    case 76: return CAPABILITY % 10;
    case 106: return 16;                                       /* blocks of an SM */
    default: return 0;
  }
}
#endif

#ifdef DRIVER
/* Devices */
API(cuInit, (unsigned flags), if (visible_gpus() < 1) return visible_gpus() ? 101 : 100)
API(cuDriverGetVersion, (int *version), *version = CUDA_VERSION)
API(cuDeviceGetCount, (int *count), *count = visible_gpus())
API(cuDeviceGet, (int *gpu, int index), *gpu = index; if (index >= visible_gpus()) return 101)
API(cuDeviceGetName, (char *text, int size, int gpu), snprintf(text, size, "Simulated GPU"))
API(cuDeviceGetPCIBusId, (char *text, int size, int gpu), snprintf(text, size, "0000:%02X:00.0", 0xA3 + gpu))
API(cuDeviceGetUuid, (char *uuid, int gpu), memset(uuid, gpu + 1, 16))
API(cuDeviceGetUuid_v2, (char *uuid, int gpu), memset(uuid, gpu + 1, 16))
API(cuDeviceTotalMem_v2, (size_t *bytes, int gpu), *bytes = MEMORY)
API(cuDeviceComputeCapability, (int *major, int *minor, int gpu), *major = CAPABILITY / 10; *minor = CAPABILITY % 10)
API(cuDeviceCanAccessPeer, (int *can, int from, int to), *can = 0)
API(cuDeviceGetAttribute, (int *value, int which, int gpu),
    if (which >= 132 && CUDA_VERSION < 12010) return 1; /* those came with CUDA 12.1 */
    *value = attribute(which, gpu))

/* Errors */
static const char *error_name(int code) {
  switch (code) {
    case 0: return "CUDA_SUCCESS";
    case 2: return "CUDA_ERROR_OUT_OF_MEMORY";
    case 34: return "CUDA_ERROR_STUB_LIBRARY";
    case 46: return "CUDA_ERROR_DEVICE_UNAVAILABLE";
    case 100: return "CUDA_ERROR_NO_DEVICE";
    case 101: return "CUDA_ERROR_INVALID_DEVICE";
    case 214: return "CUDA_ERROR_ECC_UNCORRECTABLE";
    case 801: return "CUDA_ERROR_NOT_SUPPORTED";
    case 802: return "CUDA_ERROR_SYSTEM_NOT_READY";
    case 803: return "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH";
    case 804: return "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE";
    default: return "CUDA_ERROR_UNKNOWN";
  }
}
API(cuGetErrorName, (int error, const char **text), *text = error_name(error))
API(cuGetErrorString, (int error, const char **text), *text = error_name(error))

/* Contexts: one byte stands for each GPU's, and says whether it is active. */
static char contexts[16];
static __thread char *current;
API(cuDevicePrimaryCtxGetState, (int gpu, unsigned *flags, int *active), *flags = 0; *active = contexts[gpu])
API(cuDevicePrimaryCtxRetain, (void **context, int gpu), contexts[gpu] = 1; *context = contexts + gpu; note_use(gpu, 0))
API(cuCtxGetCurrent, (void **context), *context = current)
API(cuCtxSetCurrent, (void *context), current = context)
API(cuCtxGetDevice, (int *gpu), *gpu = current ? current - contexts : 0)
API(cuCtxGetStreamPriorityRange, (int *least, int *greatest), *least = 0; *greatest = -5)
ACCEPT(cuDevicePrimaryCtxSetFlags_v2) ACCEPT(cuDevicePrimaryCtxRelease_v2) ACCEPT(cuCtxSynchronize)
ACCEPT(cuCtxPushCurrent_v2) ACCEPT(cuCtxPopCurrent_v2)

/* Memory */
#define GRANULE ((uintptr_t)2 << 20)
static int allocate(void **address, size_t size) {
  char *start = mmap(0, size + GRANULE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  *address = (void *)(((uintptr_t)start + GRANULE - 1) & -GRANULE);
  return start == MAP_FAILED ? 2 : 0;
}
#define ALLOCATE(name) API(name, (void **address, size_t size), return allocate(address, size))
#define COPY(name) API(name, (void *to, const void *from, size_t size), memmove(to, from, size))
#define FILL(name, type) API(name, (type *to, type value, size_t count), while (count--) to[count] = value)
API(cuMemGetInfo_v2, (size_t *unused, size_t *total), *unused = *total = MEMORY)
API(cuMemGetAllocationGranularity, (size_t *size), *size = GRANULE)
ALLOCATE(cuMemAlloc_v2) ALLOCATE(cuMemHostAlloc) ALLOCATE(cuMemAddressReserve)
CREATE(cuMemCreate) CREATE(cuMemRetainAllocationHandle)
ACCEPT(cuMemMap) ACCEPT(cuMemSetAccess) ACCEPT(cuMemUnmap) ACCEPT(cuMemRelease) ACCEPT(cuMemAddressFree)
ACCEPT(cuMemFree_v2) ACCEPT(cuMemFreeHost) ACCEPT(cuMemHostRegister_v2) ACCEPT(cuMemHostUnregister)
/* Every pointer is to device memory (attribute 2), on the current GPU (9). */
API(cuPointerGetAttribute, (int *value, int which), if (which != 2 && which != 9) return 801;
    *value = which == 2 ? 2 : current ? current - contexts : 0)
COPY(cuMemcpyHtoD_v2) COPY(cuMemcpyDtoH_v2)
COPY(cuMemcpyHtoDAsync_v2) COPY(cuMemcpyDtoHAsync_v2) COPY(cuMemcpyDtoDAsync_v2)
FILL(cuMemsetD8_v2, uint8_t) FILL(cuMemsetD8Async, uint8_t)
FILL(cuMemsetD32_v2, uint32_t) FILL(cuMemsetD32Async, uint32_t)

/* Streams and kernels */
CREATE(cuStreamCreate) CREATE(cuStreamCreateWithPriority) CREATE(cuEventCreate)
ACCEPT(cuStreamDestroy_v2) ACCEPT(cuStreamSynchronize) ACCEPT(cuStreamQuery) ACCEPT(cuStreamWaitEvent)
ACCEPT(cuEventRecord) ACCEPT(cuEventQuery) ACCEPT(cuEventSynchronize) ACCEPT(cuEventDestroy_v2)
CREATE(cuModuleLoadData) CREATE(cuModuleLoadDataEx) CREATE(cuModuleLoadFatBinary) CREATE(cuModuleGetFunction)
#define LAUNCH(name) API(name, (void), note_use(current ? current - contexts : 0, setting("SIM_BUSY", 90)))
ACCEPT(cuModuleUnload) LAUNCH(cuLaunchKernel) LAUNCH(cuLaunchKernelEx)
ACCEPT(cuFuncSetAttribute) ACCEPT(cuFuncSetCacheConfig)
API(cuLaunchHostFunc, (void *stream, void (*function)(void *), void *argument), function(argument))
API(cuStreamIsCapturing, (void *stream, int *capturing), *capturing = 0)
API(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int *blocks), *blocks = 1)
API(cuFuncGetAttribute, (int *value), *value = 0)

/* NVIDIA's own libraries ask here for undocumented tables, so the real libcudart cannot start. */
API(cuGetExportTable, (const void **table), *table = NULL; return 801)

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *missing) {
  Dl_info self;
  char newer[200];
  dladdr((void *)error_name, &self);
  void *library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  snprintf(newer, sizeof newer, "%s_v2", name);
  *function = !strcmp(name, "cuGetProcAddress") && version < 12000 ? NULL : dlsym(library, newer);
  if (!*function) *function = dlsym(library, name);
  if (missing) *missing = !*function;
  return 0;
}
int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
  cuGetProcAddress_v2(name, function, version, flags, NULL);
  return *function ? 0 : 500;
}
#endif

#ifdef RUNTIME
static __thread int device;
API(cudaGetDevice, (int *gpu), *gpu = device)
API(cudaSetDevice, (int gpu), device = gpu)
API(cudaGetDeviceCount, (int *count), *count = visible_gpus())
API(cudaRuntimeGetVersion, (int *version), *version = 12050)
API(cudaDriverGetVersion, (int *version), *version = CUDA_VERSION)
API(cudaDeviceGetStreamPriorityRange, (int *least, int *greatest), *least = 0; *greatest = -5)
/* Byte offsets in CUDA 12's cudaDeviceProp. */
#define FIELD(type, offset) *(type *)(properties + offset)
API(cudaGetDeviceProperties_v2, (char *properties, int gpu),
    strcpy(properties, "Simulated GPU");
    FIELD(size_t, 296) = 49152; FIELD(int, 308) = 32; FIELD(int, 320) = FIELD(int, 624) = 1024;
    FIELD(int, 360) = CAPABILITY / 10; FIELD(int, 364) = CAPABILITY % 10; FIELD(int, 388) = MULTIPROCESSORS)
API(cudaGetDeviceProperties, (char *properties, int gpu), cudaGetDeviceProperties_v2(properties, gpu))
API(cudaDeviceGetAttribute, (int *value, int which, int gpu), *value = attribute(which, gpu))
API(cudaMemcpyAsync, (void *to, const void *from, size_t size), memmove(to, from, size))
API(cudaMemsetAsync, (void *to, int value, size_t size), memset(to, value, size))
API(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int *blocks), *blocks = 1)
/* Byte offsets in cudaFuncAttributes: the most threads of a block, and the version of its PTX. */
API(cudaFuncGetAttributes, (char *properties),
    memset(properties, 0, 40); FIELD(int, 24) = 1024; FIELD(int, 32) = CAPABILITY)
API(cudaStreamAddCallback, (void *stream, void (*function)(void *, int, void *), void *argument),
    function(stream, 0, argument))
API(cudaLaunchHostFunc, (void *stream, void (*function)(void *), void *argument), function(argument))
CREATE(cudaGetFuncBySymbol) ACCEPT(cudaLaunchKernelExC) ACCEPT(cudaStreamSynchronize)
ACCEPT(cudaFree) ACCEPT(cudaGetLastError) ACCEPT(cudaPeekAtLastError) ACCEPT(cudaLaunchKernel)
ACCEPT(__cudaPushCallConfiguration) ACCEPT(__cudaPopCallConfiguration)
ACCEPT(__cudaRegisterFatBinaryEnd) ACCEPT(__cudaUnregisterFatBinary)
ACCEPT(__cudaRegisterFunction) ACCEPT(__cudaRegisterVar)
const char *cudaGetErrorString(int code) { return "simulated error"; }
const char *cudaGetErrorName(int code) { return "cudaErrorUnknown"; }
void **__cudaRegisterFatBinary(void *binary) { static void *handle; return &handle; }
#endif

#ifdef CUDNN
API(cudnnGetProperty, (int which, int *value),
    int version[3] = {9, 10, 2};
    if (getenv("SIM_CUDNN")) sscanf(getenv("SIM_CUDNN"), "%d.%d.%d", version, version + 1, version + 2);
    *value = version[which])
CREATE(cudnnCreate) ACCEPT(cudnnDestroy) ACCEPT(cudnnSetStream)
#endif
