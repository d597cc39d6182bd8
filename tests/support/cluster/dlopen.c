/* dlopen NAME [SYMBOL]: prints where the dynamic loader finds a library, or why it does not. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) {
        fputs("usage: dlopen NAME [SYMBOL]\n", stderr);
        return 2;
    }
    struct link_map *loaded;
    void *library = dlopen(argv[1], RTLD_NOW);
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &loaded) || (argc == 3 && !dlsym(library, argv[2]))) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    puts(loaded->l_name);
    return 0;
}
