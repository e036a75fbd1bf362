package mount

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/store"
	"github.com/deepmount/deepmount/internal/format/spec"
)

// The options of a PostgreSQL URL that are passed on to the driver.
var (
	libpqFiles   = []string{"passfile", "servicefile", "sslcert", "sslkey"}
	libpqOptions = slices.Concat(libpqFiles, []string{
		"application_name", "channel_binding", "connect_timeout", "dbname", "host", "options", "password", "port", "search_path",
		"service", "sslmode", "sslnegotiation", "sslpassword", "sslrootcert", "sslsni", "target_session_attrs", "user",
	})
)

func storeKinds() []kind {
	common := []string{"namespace", "poll", "sync-on-close", "timeout", "ttl"}
	postgres := kind{
		name: "postgres", example: "postgres://user@host/database?namespace=a.b", target: optionalTarget,
		options: slices.Concat(common, []string{"layout", "omit-expired", "schema"}, libpqOptions), pathOptions: libpqFiles, open: openPostgres,
	}
	postgresql := postgres
	postgresql.name = "postgresql"
	return []kind{postgres, postgresql, {
		name: "langgraph", example: "langgraph:http://localhost:2024?namespace=a.b", target: textTarget,
		options: append(common, "api-key", "authorization"), open: openLangGraph,
	}}
}

func storeOptions(s spec.Spec, at site) (store.Options, error) {
	namespace, given := s.Options["namespace"]
	if given && namespace == "" {
		// An unset shell variable must not open every tenant's files.
		return store.Options{}, errors.New("option namespace is empty: name one, as in namespace=users.alice, or leave the option out to see all")
	}
	opts := store.Options{Namespace: namespace, ReadOnly: at.readOnly}
	if at.state != "" {
		opts.RescueDir = filepath.Join(at.state, "rescue")
	}
	var errs [4]error
	opts.SyncOnClose, errs[0] = s.Bool("sync-on-close")
	opts.Poll, errs[1] = s.Duration("poll")
	opts.Timeout, errs[2] = s.Duration("timeout")
	opts.TTL, errs[3] = s.Duration("ttl")
	return opts, errors.Join(errs[:]...)
}

func openPostgres(ctx context.Context, s spec.Spec, at site) (backends.Backend, error) {
	opts, err := storeOptions(s, at)
	if err != nil {
		return nil, err
	}
	target := cmp.Or(s.Target, "//") // the PG variables then say it all
	if !strings.HasPrefix(target, "//") || strings.Contains(target, "?") {
		return nil, errors.New("write postgres://user@host:port/database?namespace=a.b, with one ? and then & between options")
	}
	query := url.Values{}
	for key, value := range s.Options {
		if slices.Contains(libpqOptions, key) {
			query.Set(key, value)
		}
	}
	if len(query) > 0 {
		target += "?" + strings.ReplaceAll(query.Encode(), "+", "%20")
	}
	omitExpired, err := s.Bool("omit-expired")
	if err != nil {
		return nil, err
	}
	return store.OpenPostgres(ctx, "postgres:"+target, store.PostgresOptions{
		Options: opts, Schema: s.Options["schema"], Layout: s.Options["layout"], OmitExpired: omitExpired,
	})
}

func openLangGraph(ctx context.Context, s spec.Spec, at site) (backends.Backend, error) {
	opts, err := storeOptions(s, at)
	if err != nil {
		return nil, err
	}
	key, given := s.Options["api-key"]
	if !given {
		key = cmp.Or(os.Getenv("LANGGRAPH_API_KEY"), os.Getenv("LANGSMITH_API_KEY"), os.Getenv("LANGCHAIN_API_KEY"))
	}
	authorization, given := s.Options["authorization"]
	if !given {
		authorization = os.Getenv("DEEPMOUNT_LANGGRAPH_AUTHORIZATION")
	}
	return store.OpenLangGraph(ctx, s.Target, store.LangGraphOptions{
		Options: opts, APIKey: strings.TrimSpace(key), Authorization: strings.TrimSpace(authorization),
	})
}
