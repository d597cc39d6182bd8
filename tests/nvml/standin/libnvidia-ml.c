/* NVML's entry points, with the signatures of nvml.h. Each passes its call to driver.py, which answers with
 * a status and the bytes to store. With -DOLD the newer functions are missing, as from an older driver. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { DRIVER_NOT_LOADED = 9, CRASH = -1 };
typedef void *device_t;

static char own_path[PATH_MAX];
static struct sockaddr_un address = {AF_UNIX};
static int session = -1; /* The driver lets go of our cards when this closes. */

__attribute__((constructor)) static void find_driver(void) {
    Dl_info self;
    char folder[PATH_MAX], link[PATH_MAX + 16];
    if (!dladdr(own_path, &self) || !realpath(self.dli_fname, own_path)) return;
    snprintf(link, sizeof link, "%s/.driver", dirname(strcpy(folder, own_path)));
    if (readlink(link, address.sun_path, sizeof address.sun_path - 1) < 0) address.sun_path[0] = 0;
}

static int exchange(int line, const char *name, device_t device, const char *text, void *out) {
    int32_t header[2];
    if (!address.sun_path[0] || connect(line, (struct sockaddr *)&address, sizeof address))
        return DRIVER_NOT_LOADED;
    dprintf(line, "%s %ld %s\n", name, (long)device - 1, text);
    if (recv(line, header, sizeof header, MSG_WAITALL) != sizeof header) return DRIVER_NOT_LOADED;
    if (header[0] == CRASH) raise(SIGKILL);
    if (header[1]) recv(line, out, header[1], MSG_WAITALL);
    return header[0];
}

static int tell(const char *name, device_t device, const char *text, void *out) {
    int line = socket(AF_UNIX, SOCK_STREAM, 0), status = exchange(line, name, device, text, out);
    close(line);
    return status;
}

static int ask(const char *name, device_t device, unsigned number, void *out) {
    char text[16];
    snprintf(text, sizeof text, "%u", number);
    return tell(name, device, text, out);
}

#define SYSTEM(name) int name(void *out) { return ask(#name, NULL, 0, out); }
#define VALUE(name) int name(device_t device, void *out) { return ask(#name, device, 0, out); }
#define TEXT(name) int name(device_t device, char *out, unsigned size) { return ask(#name, device, size, out); }
#define LINK(name) int name(device_t device, unsigned link, void *out) { return ask(#name, device, link, out); }
#define PAIR(name) int name(device_t device, int *first, int *second) {                     \
    int both[2] = {0}, status = ask(#name, device, 0, both);                                \
    *first = both[0], *second = both[1];                                                    \
    return status; }
#define LIST(name) int name(device_t device, unsigned *count, void *entries) {              \
    return ask(#name, device, entries ? *count : 0, count); }

int nvmlInitWithFlags(unsigned flags) {
    char text[PATH_MAX + 16];
    snprintf(text, sizeof text, "%u %s", flags, strstr(strrchr(own_path, '/'), ".so.") + 4);
    close(session);
    session = socket(AF_UNIX, SOCK_STREAM, 0);
    return exchange(session, __func__, NULL, text, NULL);
}

int nvmlShutdown(void) {
    close(session);
    session = -1;
    return 0;
}

const char *nvmlErrorString(int status) { return status == 28 ? "GPU not found" : "Unknown Error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return ask(__func__, NULL, size, out); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device_t *out) {
    return ask(__func__, (device_t)(index + 1L), 0, out);
}
int nvmlDeviceSetComputeMode(device_t device, unsigned mode) { return ask(__func__, device, mode, NULL); }
int standinNvidiaSmi(const char *arguments, char *out) { return tell("nvidia-smi", NULL, arguments, out); }

SYSTEM(nvmlSystemGetCudaDriverVersion)
SYSTEM(nvmlDeviceGetCount_v2)
TEXT(nvmlDeviceGetUUID)
TEXT(nvmlDeviceGetName)
VALUE(nvmlDeviceGetMinorNumber)
VALUE(nvmlDeviceGetBrand)
VALUE(nvmlDeviceGetPciInfo_v3)
VALUE(nvmlDeviceGetMemoryInfo)
VALUE(nvmlDeviceGetComputeMode)
VALUE(nvmlDeviceGetUtilizationRates)
PAIR(nvmlDeviceGetCudaComputeCapability)
LINK(nvmlDeviceGetNvLinkState)
LINK(nvmlDeviceGetNvLinkRemotePciInfo_v2)
VALUE(nvmlDeviceGetArchitecture)
PAIR(nvmlDeviceGetMigMode)
LIST(nvmlDeviceGetComputeRunningProcesses_v2)
#ifndef OLD
VALUE(nvmlDeviceGetAddressingMode)
VALUE(nvmlDeviceGetMemoryInfo_v2)
LINK(nvmlDeviceGetNvLinkRemoteDeviceType)
LIST(nvmlDeviceGetComputeRunningProcesses_v3)
#endif
