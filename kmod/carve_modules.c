// SPDX-License-Identifier: GPL-2.0
/* The list of the carved modules, in which a program finds its own. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/random.h>
#include <linux/rculist.h>
#include <linux/slab.h>
#include <linux/xz.h>

#include "carving.h"

#define FORMAT_VERSION 1

LIST_HEAD(elfsplit_carved_modules);
static DECLARE_WAIT_QUEUE_HEAD(arrivals);

/* The packed tables begin at the offset plain in both, and fill the copy to its size. */
static int unpack(void *copy, size_t size, const struct elfsplit_carving *carving, size_t plain)
{
	struct xz_dec *decoder = xz_dec_init(XZ_SINGLE, 0);
	struct xz_buf buffers = {
		.in = (const void *)carving, .in_pos = plain, .in_size = carving->size,
		.out = copy, .out_pos = plain, .out_size = size,
	};
	enum xz_ret result;

	if (!decoder)
		return -ENOMEM;
	result = xz_dec_run(decoder, &buffers);
	xz_dec_end(decoder);
	return result == XZ_STREAM_END && buffers.out_pos == size ? 0 : -ENOEXEC;
}

/* The tables of a module are packed; those that time the channel are not. */
static struct elfsplit_carving *copy_tables(const struct elfsplit_carving *carving, bool are_packed)
{
	size_t plain = sizeof(*carving) + carving->place_count * sizeof(struct elfsplit_place) +
		       carving->function_count * sizeof(struct elfsplit_moved);
	size_t rest = carving->site_count * sizeof(struct elfsplit_site) +
		      carving->source_count * sizeof(struct elfsplit_source) + carving->operand_count * sizeof(u32);
	void *copy = kvmalloc(plain + rest, GFP_KERNEL);
	int err;

	if (!copy)
		return ERR_PTR(-ENOMEM);
	unsafe_memcpy(copy, carving, are_packed ? plain : plain + rest, /* The tables follow the header. */);
	err = are_packed ? unpack(copy, plain + rest, carving, plain) : 0;
	if (err) {
		kvfree(copy);
		return ERR_PTR(err);
	}
	return copy;
}

/* The caller holds elfsplit_modules_mutex. */
struct elfsplit_carved *elfsplit_add_carved(const char *name, struct module *module,
					    const struct elfsplit_carving *carving)
{
	struct elfsplit_carved *carved;
	int err = elfsplit_objects_init();

	if (err)
		return ERR_PTR(err);
	carved = kzalloc(sizeof(*carved), GFP_KERNEL);
	if (!carved)
		return ERR_PTR(-ENOMEM);
	carved->carving = copy_tables(carving, module);
	err = PTR_ERR_OR_ZERO(carved->carving);
	if (!err && module) {
		carved->text.start = (unsigned long)elfsplit_module_text(module);
		carved->text.size = elfsplit_module_text_size(module);
		carved->function_starts = elfsplit_map_functions(module);
		if (!carved->function_starts) {
			kvfree(carved->carving);
			err = -ENOMEM;
		}
	}
	if (err) {
		kfree(carved);
		return ERR_PTR(err);
	}
	carved->places = (void *)(carved->carving + 1);
	carved->functions = (void *)(carved->places + carving->place_count);
	carved->sites = (void *)(carved->functions + carving->function_count);
	carved->sources = (void *)(carved->sites + carving->site_count);
	carved->operands = (void *)(carved->sources + carving->source_count);
	carved->original = carving;
	carved->module = module;
	strscpy(carved->name, name, sizeof(carved->name));
	/* Its upper half keeps it from being taken for a pointer. */
	carved->canary = get_random_u64() >> 16 << 8;
	carved->absent_since = jiffies;
	kref_init(&carved->users);
	spin_lock_init(&carved->lock);
	INIT_LIST_HEAD(&carved->queued);
	INIT_LIST_HEAD(&carved->spare);
	init_waitqueue_head(&carved->idle_threads);
	list_add_tail_rcu(&carved->link, &elfsplit_carved_modules);
	wake_up_all(&arrivals);
	return carved;
}

static void release(struct kref *users)
{
	struct elfsplit_carved *carved = container_of(users, struct elfsplit_carved, users);

	elfsplit_free_calls(carved);
	kvfree(carved->function_starts);
	kvfree(carved->carving);
	kfree(carved);
}

void elfsplit_put_carved(struct elfsplit_carved *carved)
{
	kref_put(&carved->users, release);
}

/* The caller holds elfsplit_modules_mutex. No call is under way. */
void elfsplit_remove_carved(struct elfsplit_carved *carved)
{
	list_del_rcu(&carved->link);
	spin_lock(&carved->lock);
	carved->is_gone = true;
	spin_unlock(&carved->lock);
	wake_up_all(&carved->idle_threads);
	synchronize_rcu();
	elfsplit_put_carved(carved);
}

static struct elfsplit_carved *find(const struct elfsplit_attachment *attachment)
{
	struct elfsplit_carved *carved, *found = NULL;

	rcu_read_lock();
	list_for_each_entry_rcu(carved, &elfsplit_carved_modules, link) {
		if (strncmp(carved->name, attachment->name, sizeof(attachment->name)))
			continue;
		if (carved->carving->identity == attachment->identity) {
			kref_get(&carved->users);
			found = carved;
			break;
		}
		found = ERR_PTR(-ESTALE);
	}
	rcu_read_unlock();
	return found;
}

/* A program may start before its module, whose init function may need it. */
struct elfsplit_carved *elfsplit_await_carved(const struct elfsplit_attachment *attachment)
{
	struct elfsplit_carved *carved;
	int err = wait_event_interruptible(arrivals, (carved = find(attachment)));

	return err ? ERR_PTR(err) : carved;
}

int elfsplit_carve(struct module *module, const struct elfsplit_carving *carving)
{
	if (carving->version != FORMAT_VERSION) {
		pr_err("%s is in version %u of the carved format, and needs a newer elfsplit.ko\n",
		       module->name, carving->version);
		return -ENOEXEC;
	}
	return PTR_ERR_OR_ZERO(elfsplit_add_carved(module->name, module, carving));
}

/* Another module may get this memory. */
static void forget_init_places(struct elfsplit_carved *carved)
{
	u32 i;

	for (i = 0; i < carved->carving->place_count; i++) {
		if (within_module_init(carved->places[i].start, carved->module))
			WRITE_ONCE(carved->places[i].start, 0);
	}
}

/* The caller holds elfsplit_modules_mutex. */
void elfsplit_note_carved(struct module *module, unsigned long state)
{
	struct elfsplit_carved *carved;

	list_for_each_entry(carved, &elfsplit_carved_modules, link) {
		if (carved->module != module)
			continue;
		if (state == MODULE_STATE_LIVE)
			forget_init_places(carved);
		if (state != MODULE_STATE_GOING)
			return;
		pr_info("carved %s is unloaded: upcalls=%llu downcalls=%llu accesses=%llu cost_ns=%llu failures=%ld\n",
			carved->name, carved->upcalls, carved->downcalls, carved->accesses, carved->cost_ns,
			atomic_long_read(&carved->failures));
		elfsplit_remove_carved(carved);
		return;
	}
}
