/* It needs what the real one needs, and then becomes the simulated one. SIMULATED is that one's command. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

static int refuse(const char *why) { return fprintf(stderr, "%s\n", why), 1; }

int main(int argc, char **argv) {
    char *command[64] = {SIMULATED};
    size_t used = 0, longest = strlen(getenv("CUDA_MPS_PIPE_DIRECTORY")) + sizeof "/control_privileged";
    if (!dlopen("libcuda.so.1", RTLD_NOW) || !dlopen("libnvidia-nvvm.so.4", RTLD_NOW)) return refuse(dlerror());
    if (longest > sizeof((struct sockaddr_un *)0)->sun_path) return refuse("The socket's path is too long");
    if (argc > 1 && system("nvidia-cuda-mps-server")) return refuse("Failed to find the server");
    while (command[used]) used++;
    for (int i = 1; i < argc && used < 63; i++) command[used++] = argv[i];
    return execvp(command[0], command);
}
