/* Keeps in step with a recorder, which under emulation can fall seconds behind. It starts no
   process, since each would add to the recorder's work.
   replug HELPER away CPU    keeps the CPU offline until the recorder has closed its events, and a
                             second more. Prints how many events were open before.
   replug HELPER await COUNT returns a second after that many are open.
   HELPER is the workload's parent, whose own is the recorder. */
#define _FILE_OFFSET_BITS 64
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static FILE *opened(const char *pattern, const char *name, const char *mode) {
    char path[80];
    snprintf(path, sizeof path, pattern, name);
    return fopen(path, mode) ?: (perror(path), exit(1), NULL);
}

static int events(int recorder) {
    char text[80];
    snprintf(text, sizeof text, "/proc/%d/fd", recorder);
    DIR *folder = opendir(text);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        ssize_t length = readlinkat(dirfd(folder), entry->d_name, text, sizeof text - 1);
        text[length < 0 ? 0 : length] = 0;
        count += strstr(text, "perf_event") != NULL;
    }
    closedir(folder);
    return count;
}

static void set_online(const char *cpu, int online) {
    FILE *file = opened("/sys/devices/system/cpu/cpu%s/online", cpu, "w");
    if (fprintf(file, "%d", online) < 0 || fclose(file)) exit(1);
}

int main(int argc, char **argv) {
    int recorder;
    if (fscanf(opened("/proc/%s/stat", argv[1], "r"), "%*d %*s %*c %d", &recorder) != 1) return 1;
    if (!strcmp(argv[2], "await")) {
        while (events(recorder) < atoi(argv[3])) usleep(500000);
        return sleep(1);
    }
    int before = events(recorder);
    set_online(argv[3], 0);
    while (events(recorder) >= before) usleep(500000);
    sleep(1);
    set_online(argv[3], 1);
    printf("%d\n", before);
}
