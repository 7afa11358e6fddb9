// SPDX-License-Identifier: GPL-2.0
/* Makes views, and frees those that nothing uses. The hooks are there only while a view is. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/rculist.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "views.h"

#define MAX_VIEWS	1024
#define OWN_VIEWS	2
#define SWEEP_PERIOD	(2 * HZ)

DEFINE_MUTEX(elfsplit_views_mutex);
/* Read under either mutex, or RCU. */
LIST_HEAD(elfsplit_views);
/* Not NULL while the hooks are there. The first is replaced under elfsplit_lock_views(). */
struct elfsplit_view *elfsplit_last_view, *elfsplit_whole_view;

/* Guarded by elfsplit_views_mutex. */
static unsigned int view_count, next_id;
static bool was_ever_started;

static void sweep(struct work_struct *work);
static DECLARE_DELAYED_WORK(sweep_work, sweep);

static void unlist(struct elfsplit_view *view)
{
	mutex_lock(elfsplit_symbols[ELFSPLIT_TEXT_MUTEX]);
	list_del_rcu(&view->link);
	while (!list_empty(&view->parts))
		elfsplit_remove_part(view, list_first_entry(&view->parts, struct elfsplit_view_part, link));
	mutex_unlock(elfsplit_symbols[ELFSPLIT_TEXT_MUTEX]);
	view_count--;
}

static void free_view(struct elfsplit_view *view)
{
	elfsplit_free_records(view);
	elfsplit_free_tables(view);
	kvfree(view->request);
	kvfree(view);
}

static void destroy(struct elfsplit_view *view)
{
	unlist(view);
	elfsplit_flush_everywhere();
	synchronize_rcu_expedited();
	free_view(view);
}

/* Takes the request, also when it fails. */
static struct elfsplit_view *create(struct elfsplit_view_request *request, size_t size)
{
	struct elfsplit_view *view = kvzalloc(sizeof(*view), GFP_KERNEL);
	const struct elfsplit_text *text;
	int err;

	if (!view) {
		kvfree(request);
		return ERR_PTR(-ENOMEM);
	}
	view->id = next_id++;
	view->mode = request->mode;
	view->request = request;
	view->request_size = size;
	INIT_LIST_HEAD(&view->saved_records);
	INIT_LIST_HEAD(&view->parts);
	err = elfsplit_make_tables(view);
	if (err) {
		free_view(view);
		return ERR_PTR(err);
	}

	/* From here on it follows the kernel's tables. Its first part brings it up to date. */
	mutex_lock(elfsplit_symbols[ELFSPLIT_TEXT_MUTEX]);
	list_add_tail_rcu(&view->link, &elfsplit_views);
	view_count++;
	list_for_each_entry(text, &elfsplit_texts, link)
		err = err ?: elfsplit_add_part(view, text);
	mutex_unlock(elfsplit_symbols[ELFSPLIT_TEXT_MUTEX]);
	if (err)
		destroy(view);
	return err ? ERR_PTR(err) : view;
}

/* Makes one of the two views for condemned processes, with the services of a request. */
static int create_own(struct elfsplit_view **place, enum elfsplit_view_mode mode,
		      const struct elfsplit_view_request *model)
{
	size_t size = struct_size(model, services, model->services_size);
	struct elfsplit_view_request *request = kvmalloc(size, GFP_KERNEL);
	struct elfsplit_locked locked;
	struct elfsplit_view *view;

	if (!request)
		return -ENOMEM;
	memcpy(request, model, size);
	request->mode = mode;
	view = create(request, size);
	if (IS_ERR(view))
		return PTR_ERR(view);
	locked = elfsplit_lock_views();
	*place = view;
	elfsplit_unlock_views(locked);
	return 0;
}

static void destroy_own(void)
{
	while (!list_empty(&elfsplit_views))
		destroy(list_first_entry(&elfsplit_views, struct elfsplit_view, link));
	elfsplit_last_view = NULL;
	elfsplit_whole_view = NULL;
}

static int start(const struct elfsplit_view_request *request)
{
	int err;

	if (cpu_feature_enabled(X86_FEATURE_XENPV)) {
		pr_err("views need real page tables, and this is a paravirtual Xen guest\n");
		return -EOPNOTSUPP;
	}
	err = elfsplit_find_view_symbols() ?: elfsplit_pages_init();
	if (err)
		return err;
	was_ever_started = true;
	elfsplit_find_kernel_tables();
	elfsplit_plan_detours();
	err = elfsplit_hook_changes();
	if (err)
		goto exit_pages;
	err = elfsplit_hook_nmi();
	if (err)
		goto unhook_changes;
	err = elfsplit_hook_exec();
	if (err)
		goto unhook_nmi;
	err = elfsplit_list_texts() ?: create_own(&elfsplit_whole_view, ELFSPLIT_WHOLE, request) ?:
	      create_own(&elfsplit_last_view, ELFSPLIT_LAST, request);
	if (err)
		goto forget_texts;
	__module_get(THIS_MODULE);
	return 0;

forget_texts:
	destroy_own();
	elfsplit_forget_texts();
	elfsplit_unhook_exec();
unhook_nmi:
	elfsplit_unhook_nmi();
unhook_changes:
	elfsplit_unhook_changes();
exit_pages:
	elfsplit_pages_exit();
	return err;
}

static void stop(void)
{
	destroy_own();
	elfsplit_forget_texts();
	elfsplit_unhook_exec();
	elfsplit_unhook_nmi();
	elfsplit_unhook_changes();
	elfsplit_finish_reports();
	elfsplit_pages_exit();
	module_put(THIS_MODULE);
}

/* What the others learn or log belongs to one run. */
static struct elfsplit_view *find_equal(const struct elfsplit_view_request *request, size_t size)
{
	struct elfsplit_view *view;

	list_for_each_entry(view, &elfsplit_views, link) {
		if (view->mode == ELFSPLIT_ENFORCE && view->request_size == size &&
		    !memcmp(view->request, request, size))
			return view;
	}
	return NULL;
}

/* Returns a view that is held. Takes the request, also when it fails. */
struct elfsplit_view *elfsplit_get_view(struct elfsplit_view_request *request, size_t size)
{
	struct elfsplit_view *view;
	int err = elfsplit_check_request(request, size);

	mutex_lock(&elfsplit_views_mutex);
	if (!err && !elfsplit_last_view)
		err = start(request);
	view = err ? ERR_PTR(err) : find_equal(request, size);
	if (!view && view_count >= MAX_VIEWS + OWN_VIEWS)
		view = ERR_PTR(-ENOSPC);
	if (view)
		kvfree(request);
	else
		view = create(request, size);
	if (!IS_ERR(view))
		atomic_inc(&view->holds);
	if (elfsplit_last_view)
		queue_delayed_work(system_unbound_wq, &sweep_work, SWEEP_PERIOD);
	mutex_unlock(&elfsplit_views_mutex);
	return view;
}

/* The caller holds elfsplit_views_mutex. */
void elfsplit_count_view_processes(void)
{
	struct list_head *tables = elfsplit_symbols[ELFSPLIT_PGD_LIST];
	const pgd_t whole = *elfsplit_last_entry(elfsplit_table_of(elfsplit_whole_cr3));
	struct elfsplit_view *view;
	struct page *page;

	spin_lock(elfsplit_symbols[ELFSPLIT_PGD_LOCK]);
	list_for_each_entry(view, &elfsplit_views, link) {
		view->processes = 0;
		/* A hold turns into a process under this lock, so both are read under it. */
		view->was_held = atomic_read(&view->holds);
	}
	list_for_each_entry(page, tables, lru) {
		view = elfsplit_view_of(page_address(page));
		if (!view)
			continue;
		/* An idle CPU can keep the tables of an ended process for ever, but never has them loaded. */
		if (atomic_read(&((struct mm_struct *)elfsplit_call(PGD_MM, page))->mm_users))
			view->processes++;
		else
			*elfsplit_last_entry(page_address(page)) = whole;
	}
	spin_unlock(elfsplit_symbols[ELFSPLIT_PGD_LOCK]);
}

static void sweep(struct work_struct *work)
{
	struct elfsplit_view *view, *next;

	mutex_lock(&elfsplit_views_mutex);
	if (!elfsplit_last_view)
		goto unlock;
	elfsplit_forget_ended_waiters();
	elfsplit_count_view_processes();
	list_for_each_entry_safe(view, next, &elfsplit_views, link) {
		if (view != elfsplit_last_view && view != elfsplit_whole_view && !view->was_held &&
		    !view->processes)
			destroy(view);
	}
	if (view_count == OWN_VIEWS && !elfsplit_last_view->processes && !elfsplit_whole_view->processes) {
		stop();
		goto unlock;
	}
	/* What one process had unmasked there should not be open to the next. */
	if (READ_ONCE(elfsplit_last_view->grown_bytes))
		create_own(&elfsplit_last_view, ELFSPLIT_LAST, elfsplit_last_view->request);
	queue_delayed_work(system_unbound_wq, &sweep_work, SWEEP_PERIOD);
unlock:
	mutex_unlock(&elfsplit_views_mutex);
}

int __init elfsplit_views_init(void)
{
	int err = register_module_notifier(&elfsplit_text_notifier);

	if (err)
		return err;
	elfsplit_reports_init();
	err = misc_register(&elfsplit_view_device);
	if (err)
		unregister_module_notifier(&elfsplit_text_notifier);
	return err;
}

void elfsplit_views_exit(void)
{
	misc_deregister(&elfsplit_view_device);
	unregister_module_notifier(&elfsplit_text_notifier);
	cancel_delayed_work_sync(&sweep_work);
	if (was_ever_started)
		elfsplit_await_hooked_calls();
}
