/* SPDX-License-Identifier: Apache-2.0 */
#include "base/dlist.h"

void gw_dlist_insert(struct gw_dlist *list, struct gw_dlist_node *place, struct gw_dlist_node *link)
{
    link->list = list;
    link->next = place;
    link->previous = place ? place->previous : list->last;
    *(link->previous ? &link->previous->next : &list->first) = link;
    *(place ? &place->previous : &list->last) = link;
    list->count++;
}

void gw_dlist_append(struct gw_dlist *list, struct gw_dlist_node *link)
{
    gw_dlist_insert(list, NULL, link);
}

void gw_dlist_remove(struct gw_dlist_node *link)
{
    struct gw_dlist *list = link->list;
    if (!list)
        return;
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
    list->count--;
    *link = (struct gw_dlist_node){0};
}

struct gw_dlist_node *gw_dlist_pop(struct gw_dlist *list)
{
    struct gw_dlist_node *link = list->first;
    if (link)
        gw_dlist_remove(link);
    return link;
}
