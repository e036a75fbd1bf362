package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/deepmount/deepmount/internal/host/remote"
)

// create notes a name before it asks for the sandbox, and the id before it waits for
// it, so that neither a crash nor a lost answer leaks one.
func create(ctx context.Context, p Provider, o Options, recordFile string) (remote.Record, error) {
	name := remote.NewName()
	if recordFile == "" {
		return ask(ctx, p, name, o)
	}
	nameFile := recordFile + remote.AskedSuffix
	if err := destroyUnclaimed(ctx, p, o.Image, nameFile); err != nil {
		return remote.Record{}, err
	}
	if err := (remote.Record{ID: name, Image: o.Image}).Write(nameFile); err != nil {
		return remote.Record{}, err
	}
	r, err := ask(ctx, p, name, o)
	if err == nil {
		if err := r.Write(recordFile); err != nil {
			return r, errors.Join(err, p.Destroy(ctx, r.ID))
		}
	}
	if err == nil || !isPassing(err) {
		_ = os.Remove(nameFile) // At worst, a later Open looks for the name in vain.
	}
	return r, err
}

func ask(ctx context.Context, p Provider, name string, o Options) (r remote.Record, err error) {
	giveUp := time.Now().Add(callTimeout)
	err = persist(ctx, never, func() (err error) {
		if namer, ok := p.(remote.Namer); ok {
			r.ID, r.Deadline, err = namer.CreateNamed(ctx, name, o.Image, o.Lifetime)
		} else {
			r.ID, r.Deadline, err = p.Create(ctx, o.Image, o.Lifetime)
		}
		if isBusy(err) && time.Now().After(giveUp) {
			return errors.New(err.Error()) // A quota that is used up looks like a rate limit.
		}
		return err
	})
	if err != nil || r.ID == "" {
		return r, fmt.Errorf("cannot create a sandbox: %w", cmp.Or(err, errors.New("the answer names none")))
	}
	return r, nil
}

// destroyUnclaimed ends the sandbox that an earlier Open asked for and never used. If
// the provider refuses, as it may refuse to list, the sandbox is left to its lifetime.
func destroyUnclaimed(ctx context.Context, p Provider, image, nameFile string) error {
	asked, err := remote.ReadRecord(nameFile)
	namer, ok := p.(remote.Namer)
	if err != nil || asked.ID == "" || !ok {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err = persist(ctx, isPassing, func() error {
		id, err := namer.Named(ctx, asked.ID, cmp.Or(asked.Image, image))
		if err != nil || id == "" {
			return err
		}
		return p.Destroy(ctx, id)
	})
	if err != nil && isPassing(err) {
		return fmt.Errorf("cannot end the sandbox %s, which an earlier mount asked for (%w); try again, or delete %s", asked.ID, err, nameFile)
	}
	return nil
}

// Destroy ends the sandbox that an earlier [Open] created and noted in o.StateDir,
// without waking it, and removes the note. If there is none, it does nothing. It takes
// p over, as Open does.
func Destroy(ctx context.Context, p Provider, o Options) (err error) {
	defer func() { err = errors.Join(err, p.Close()) }()
	if o.StateDir == "" {
		return nil
	}
	recordFile := remote.RecordFile(o.StateDir, p.Kind())
	r, err := remote.ReadRecord(recordFile)
	if err != nil {
		return err
	}
	if r.ID != "" {
		if err := destroy(ctx, p, r.ID); err != nil {
			return err
		}
	}
	if err := destroyUnclaimed(ctx, p, o.Image, recordFile+remote.AskedSuffix); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(recordFile), os.RemoveAll(recordFile+remote.AskedSuffix))
}

func destroy(ctx context.Context, p Provider, id string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := persist(ctx, isPassing, func() error { return p.Destroy(ctx, id) })
	if err != nil && !errors.Is(err, ErrGone) {
		return fmt.Errorf("%s:%s is still running, as it could not be destroyed: %w", p.Kind(), id, err)
	}
	return nil
}
