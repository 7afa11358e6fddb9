/* tone CARD RATE: turns up every control of a sound card, plays a square wave, and records. */

#include <fcntl.h>
#include <limits.h>
#include <sound/asound.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* All of it fits the card's buffer, so that a slow guest cannot run dry. */
#define FRAMES 12288
#define HALF_WAVE 48

static int16_t samples[FRAMES][2];

static int must(int result, const char *call)
{
	if (result < 0) {
		perror(call);
		exit(1);
	}
	return result;
}

static int open_node(const char *format, int card)
{
	char path[64];

	snprintf(path, sizeof(path), format, card);
	return must(open(path, O_RDWR), path);
}

static int turn_up(int card)
{
	static struct snd_ctl_elem_id ids[256];
	struct snd_ctl_elem_list list = { .space = 256, .pids = ids };
	int mixer = open_node("/dev/snd/controlC%d", card), changed = 0;

	must(ioctl(mixer, SNDRV_CTL_IOCTL_ELEM_LIST, &list), "list");
	for (unsigned int i = 0; i < list.used; i++) {
		struct snd_ctl_elem_info info = { .id = ids[i] };
		struct snd_ctl_elem_value value = { .id = ids[i] };

		must(ioctl(mixer, SNDRV_CTL_IOCTL_ELEM_INFO, &info), "info");
		must(ioctl(mixer, SNDRV_CTL_IOCTL_ELEM_READ, &value), "read");
		if (!strstr((char *)ids[i].name, "Playback ") || !(info.access & SNDRV_CTL_ELEM_ACCESS_WRITE) ||
		    info.type > SNDRV_CTL_ELEM_TYPE_INTEGER)
			continue;
		for (unsigned int channel = 0; channel < info.count; channel++)
			value.value.integer.value[channel] = info.value.integer.max;
		must(ioctl(mixer, SNDRV_CTL_IOCTL_ELEM_WRITE, &value), "write");
		changed++;
	}
	close(mixer);
	return changed;
}

static int open_stream(const char *format, int card, unsigned int rate)
{
	const unsigned int values[][2] = {
		{ SNDRV_PCM_HW_PARAM_CHANNELS, 2 },
		{ SNDRV_PCM_HW_PARAM_RATE, rate },
		{ SNDRV_PCM_HW_PARAM_PERIOD_SIZE, FRAMES / 12 },
		{ SNDRV_PCM_HW_PARAM_BUFFER_SIZE, 16384 },
	};
	struct snd_pcm_hw_params hardware = { .rmask = UINT_MAX };
	int stream = open_node(format, card);

	hardware.masks[SNDRV_PCM_HW_PARAM_ACCESS].bits[0] = 1 << SNDRV_PCM_ACCESS_RW_INTERLEAVED;
	hardware.masks[SNDRV_PCM_HW_PARAM_FORMAT].bits[0] = 1 << SNDRV_PCM_FORMAT_S16_LE;
	hardware.masks[SNDRV_PCM_HW_PARAM_SUBFORMAT].bits[0] = 1 << SNDRV_PCM_SUBFORMAT_STD;
	for (size_t i = 0; i < sizeof(hardware.intervals) / sizeof(*hardware.intervals); i++)
		hardware.intervals[i].max = UINT_MAX;
	for (size_t i = 0; i < sizeof(values) / sizeof(*values); i++) {
		struct snd_interval *interval = &hardware.intervals[values[i][0] - SNDRV_PCM_HW_PARAM_FIRST_INTERVAL];

		interval->min = interval->max = values[i][1];
	}
	must(ioctl(stream, SNDRV_PCM_IOCTL_HW_PARAMS, &hardware), "parameters");
	must(ioctl(stream, SNDRV_PCM_IOCTL_PREPARE), "prepare");
	return stream;
}

int main(int count, char **words)
{
	if (count != 3)
		return 2;
	int card = atoi(words[1]), controls = turn_up(card);
	int stream = open_stream("/dev/snd/pcmC%dD0p", card, atoi(words[2]));

	for (int i = 0; i < FRAMES; i++)
		samples[i][0] = samples[i][1] = i / HALF_WAVE % 2 ? 16000 : -16000;
	int played = must(write(stream, samples, sizeof(samples)), "play");

	must(ioctl(stream, SNDRV_PCM_IOCTL_DRAIN), "drain");
	close(stream);
	/* QEMU's recorder of WAV files has no input, so this only starts and stops. */
	stream = open_stream("/dev/snd/pcmC%dD0c", card, atoi(words[2]));
	must(ioctl(stream, SNDRV_PCM_IOCTL_START), "start");
	must(ioctl(stream, SNDRV_PCM_IOCTL_DROP), "stop");
	printf("played %zu frames%s\n", played / sizeof(*samples), controls ? " with the volume up" : "");
	return 0;
}
