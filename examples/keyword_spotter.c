/* A keyword spotter in C. It reads sound as it arrives, and names each word when the speaker pauses.
 *
 *     elman train classify clips --causal -o keywords.elman    # a folder of clips for each word
 *     elman export keywords.elman -o keywords.h
 *     cc -O2 -I. -DRATE=8000 examples/keyword_spotter.c -lm -o spot
 *     arecord -f S16_LE -r 8000 -t raw | ./spot
 *
 * RATE is the model's sample rate, which `elman info` shows. It prints the time, the class's number in the list at the
 * top of keywords.h, and its probability. The spectra are part of the model, so it takes raw samples.
 */
#include <stdint.h>
#include <stdio.h>

#include "keywords.h"

#define BLOCK (RATE / 100) /* 10 ms */
#define LOUD 0.01f         /* the root mean square at which a word starts */
#define PAUSE 10           /* quiet blocks that end it */

int main(void)
{
    static keywords_state state;
    static float x[BLOCK], y[BLOCK * KEYWORDS_OUTPUTS];
    const float *latest = y + (BLOCK - 1) * KEYWORDS_OUTPUTS;
    int16_t samples[BLOCK];
    int quiet = PAUSE;

    for (long block = 0; fread(samples, sizeof *samples, BLOCK, stdin) == BLOCK; block++) {
        float energy = 0;
        for (int j = 0; j < BLOCK; j++) {
            x[j] = samples[j] / 32768.0f;
            energy += x[j] * x[j] / BLOCK;
        }
        if (energy > LOUD * LOUD) {
            if (quiet >= PAUSE) keywords_reset(&state);
            quiet = 0;
            keywords_process(&state, x, y, BLOCK);
        } else if (quiet < PAUSE && ++quiet == PAUSE) {
            int best = 0;
            for (int k = 1; k < KEYWORDS_OUTPUTS; k++)
                if (latest[k] > latest[best]) best = k;
            printf("%.2f s: class %d (%.2f)\n", block / 100.0, best, latest[best]);
            fflush(stdout);
        }
    }
}
