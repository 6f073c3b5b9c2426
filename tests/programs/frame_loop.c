// 120 calls of frame(). One waits for a mutex that "indexer" holds while it runs rebuild_index().
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <time.h>
#include <unistd.h>

#define OWN __attribute__((noipa))
#define BURN(s) for (double end = cpu() + (s); cpu() < end;) for (volatile int i = 0; i < 50000; i++)

static double cpu(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static pthread_mutex_t scene = PTHREAD_MUTEX_INITIALIZER;
static sem_t asked, taken;

OWN void draw(void) { BURN(0.002); }
OWN void rebuild_index(void) { BURN(0.4); }
OWN void update_scene(void) {
    pthread_mutex_lock(&scene);
    BURN(0.001);
    pthread_mutex_unlock(&scene);
}
OWN void frame(void) {
    update_scene();
    draw();
}

static void *indexer(void *unused) {
    pthread_setname_np(pthread_self(), "indexer");
    sem_wait(&asked);
    pthread_mutex_lock(&scene);
    sem_post(&taken);
    rebuild_index();
    pthread_mutex_unlock(&scene);
    return unused;
}

int main(void) {
    pthread_t thread;
    sem_init(&asked, 0, 0);
    sem_init(&taken, 0, 0);
    pthread_create(&thread, 0, indexer, 0);
    for (int i = 0; i < 120; i++) {
        if (i == 30) {  // a handshake, so that it happens however slow the machine is
            sem_post(&asked);
            sem_wait(&taken);
        }
        frame();
        usleep(2000);
    }
    return pthread_join(thread, 0);
}
