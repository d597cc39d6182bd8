/* Like the real program, it loads NVML by name and leaves the work to that. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    static char arguments[4096], output[4096];
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    int (*run)(const char *, char *) = nvml ? dlsym(nvml, "standinNvidiaSmi") : NULL;
    if (!run) {
        puts("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.");
        return 12;
    }
    for (int i = 1, used = 0; i < argc && used < (int)sizeof arguments; i++)
        used += snprintf(arguments + used, sizeof arguments - used, "%s ", argv[i]);
    int status = run(arguments, output);
    fputs(output, stdout);
    return status;
}
