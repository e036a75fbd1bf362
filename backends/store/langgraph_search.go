package store

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends/internal/web"
)

const (
	// pageSize is how many items a search asks for. A server may give fewer.
	pageSize = 1000
	// maxPasses limits how often a search starts again to fill its gaps.
	maxPasses = 12
)

// search calls each once with every item of one namespace, or of all, at the address
// by which this client reaches it.
//
// A server's auth handler may rewrite namespaces, most often by putting the user in
// front, and a search returns them as rewritten. It also returns those below the one
// asked for, and on some servers those with longer labels.
func (a *api) search(ctx context.Context, namespace string, each func(address, wireItem) error) error {
	return a.pages(ctx, namespace, func(page []wireItem) error {
		stored, err := a.storedAs(ctx, namespace, page)
		if err != nil {
			return err
		}
		for _, w := range page {
			at := w.address()
			switch {
			case namespace == "":
				at.namespace = strings.TrimPrefix(at.namespace, stored)
			case at.namespace == stored:
				at.namespace = namespace
			default:
				continue
			}
			if err := each(at, w); err != nil {
				return err
			}
		}
		return nil
	})
}

// storedAs returns the server's name for a namespace, or for "" what it puts in front
// of all. It learns that from a page of results, and returns "" if that does not tell.
func (a *api) storedAs(ctx context.Context, namespace string, page []wireItem) (string, error) {
	if known, ok := a.stored.Load(namespace); ok {
		return known.(string), nil
	}
	learn := a.learnName
	if namespace == "" {
		learn = a.learnPrefix
	}
	stored, sure, err := learn(ctx, namespace, page)
	if sure {
		a.stored.Store(namespace, stored)
	}
	return stored, err
}

// learnName gets one item by its key, as that answer can come from no other namespace.
// If the namespace has any in the page, they have the shortest name.
func (a *api) learnName(ctx context.Context, namespace string, page []wireItem) (stored string, sure bool, err error) {
	likeliest := slices.MinFunc(page, byNamespaceLength).address()
	if likeliest.namespace == a.spell(namespace) {
		return likeliest.namespace, true, nil
	}
	found, err := a.get(ctx, address{namespace, likeliest.key})
	if found == nil {
		return "", false, err
	}
	return found.address().namespace, true, nil
}

// learnPrefix finds how many of an item's labels can be left out in asking for it.
func (a *api) learnPrefix(ctx context.Context, _ string, page []wireItem) (prefix string, sure bool, err error) {
	sample := slices.MaxFunc(page, byNamespaceLength).address()
	labels := strings.Split(sample.namespace, ".")
	for i := len(labels) - 1; i >= 0 && len(labels) > 1; i-- {
		asked := strings.Join(labels[i:], ".")
		found, err := a.get(ctx, address{asked, sample.key})
		if err != nil && web.Status(err) != http.StatusForbidden {
			return "", false, err
		}
		if found != nil && found.address() == sample {
			return strings.TrimSuffix(sample.namespace, asked), true, nil
		}
	}
	return "", false, nil
}

func byNamespaceLength(a, b wireItem) int {
	return cmp.Or(len(a.Namespace)-len(b.Namespace), len(a.address().namespace)-len(b.address().namespace))
}

// pages calls each with the items in and below a namespace, no item twice.
//
// Servers order by time alone and page by offset. Items of one transaction tie, so
// two pages can hold the same item and neither another. Fewer distinct items than
// were returned prove such a gap. Then the search starts again, for all in one page,
// and if the server will not give that, with pages that end in other places.
func (a *api) pages(ctx context.Context, namespace string, each func([]wireItem) error) error {
	seen := map[address]bool{}
	eachNew := func(page []wireItem) error {
		var fresh []wireItem
		for _, w := range page {
			if at := w.address(); !seen[at] {
				seen[at] = true
				fresh = append(fresh, w)
			}
		}
		if len(fresh) == 0 {
			return nil
		}
		return each(fresh)
	}
	limit := pageSize
	var total, longest int
	for pass := 1; pass <= maxPasses; pass++ {
		count, page, err := a.pass(ctx, namespace, limit, eachNew)
		switch {
		case err == nil && len(seen) >= count:
			return nil
		case err == nil:
			total, longest = count, max(longest, page)
		case limit <= pageSize || refusal(err) == 0:
			return err
		}
		limit = max(1, longest-longest*(pass-1)/(2*maxPasses+1)-(pass-1))
		if pass == 1 {
			limit = total + pageSize
		}
	}
	return fmt.Errorf("the LangGraph Server at %s lists only %d of the %d items in namespace %q, as its pages overlap; use a postgres route to its database",
		a.base.Host, len(seen), total, namespace)
}

// pass reads all pages once. It returns how many items they had, and the longest.
func (a *api) pass(ctx context.Context, namespace string, limit int, each func([]wireItem) error) (count, longest int, err error) {
	prefix := []string{}
	if namespace != "" {
		prefix = strings.Split(a.spell(namespace), ".")
	}
	for {
		var page struct {
			Items *[]wireItem `json:"items"`
		}
		query := map[string]any{"namespace_prefix": prefix, "limit": limit, "offset": count, "refresh_ttl": false}
		if err := a.call(ctx, http.MethodPost, "/store/items/search", nil, query, &page); err != nil {
			return 0, 0, err
		}
		if page.Items == nil {
			return 0, 0, fmt.Errorf("the server at %s answered a search without items; check the URL", a.base.Host)
		}
		if len(*page.Items) == 0 {
			return count, longest, nil
		}
		if err := each(*page.Items); err != nil {
			return 0, 0, err
		}
		count, longest = count+len(*page.Items), max(longest, len(*page.Items))
	}
}
