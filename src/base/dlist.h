/* SPDX-License-Identifier: Apache-2.0 */
/* Intrusive doubly linked lists. A zeroed list is empty and a zeroed node is in no list. */
#ifndef GW_BASE_DLIST_H
#define GW_BASE_DLIST_H

#include <stdbool.h>
#include <stddef.h>

struct gw_dlist_node {
    struct gw_dlist_node *next;
    struct gw_dlist_node *previous;
    struct gw_dlist *list;
};

struct gw_dlist {
    struct gw_dlist_node *first;
    struct gw_dlist_node *last;
    size_t count;
};

/* Inserts before `place`, or at the end when that is NULL. */
void gw_dlist_insert(struct gw_dlist *list, struct gw_dlist_node *place,
                     struct gw_dlist_node *link);
void gw_dlist_append(struct gw_dlist *list, struct gw_dlist_node *link);

/* Does nothing to a node that is in no list. */
void gw_dlist_remove(struct gw_dlist_node *link);
struct gw_dlist_node *gw_dlist_pop(struct gw_dlist *list);

static inline void *gw_container_at(const void *member, size_t offset)
{
    return member ? (char *)member - offset : NULL;
}

/* The struct that holds `pointer` as its `member`; NULL stays NULL. */
#define GW_CONTAINER_OF(pointer, type, member) \
    ((type *)gw_container_at((pointer), offsetof(type, member)))
#define GW_FIRST(list, type, member) GW_CONTAINER_OF((list)->first, type, member)
#define GW_POP(list, type, member) GW_CONTAINER_OF(gw_dlist_pop(list), type, member)

/* The body may remove and free `item`, but no other element. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` make a declaration */
#define GW_EACH(type, item, list, member)                                                \
    for (type *item = GW_FIRST(list, type, member), *item##_next;                        \
         item && (item##_next = GW_CONTAINER_OF(item->member.next, type, member), true); \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
