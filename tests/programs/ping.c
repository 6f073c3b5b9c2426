// Two threads exchange ROUNDS messages over loopback TCP, or with "pipe" over pipes.
// The server works before each answer. With a third argument, it waits for a line of input first.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int requests[2], answers[2];

static void *server(void *unused) {
    pthread_setname_np(pthread_self(), "server");
    for (char byte; read(requests[0], &byte, 1) == 1 && byte;) {
        usleep(2000);
        if (write(answers[1], &byte, 1) != 1) break;
    }
    return unused;
}

int main(int count, char **words) {
    if (!strcmp(words[2], "pipe")) {
        if (pipe(requests) || pipe(answers)) return 1;
    } else {
        struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        socklen_t size = sizeof place;
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        requests[1] = answers[0] = socket(AF_INET, SOCK_STREAM, 0);
        if (bind(listener, (void *)&place, size) || listen(listener, 1)) return 1;
        getsockname(listener, (void *)&place, &size);
        if (connect(requests[1], (void *)&place, size)) return 1;
        requests[0] = answers[1] = accept(listener, 0, 0);
    }
    pthread_t thread;
    pthread_create(&thread, 0, server, 0);
    if (count > 3) getchar();
    char byte = 1;
    for (int round = atoi(words[1]); round > 0; round--)
        if (write(requests[1], &byte, 1) != 1 || read(answers[0], &byte, 1) != 1) return 1;
    return write(requests[1], "", 1) != 1 || pthread_join(thread, 0);
}
