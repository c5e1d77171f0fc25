package requests

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"
	"time"
)

// sleeper is a database whose every statement sleeps for its argument.
type sleeper struct{}

func (s sleeper) Connect(context.Context) (driver.Conn, error) { return s, nil }
func (sleeper) Driver() driver.Driver                          { return nil }
func (sleeper) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (sleeper) Close() error                                   { return nil }
func (s sleeper) Begin() (driver.Tx, error)                    { return s, nil }
func (sleeper) Commit() error                                  { return nil }
func (sleeper) Rollback() error                                { return nil }

func (sleeper) ExecContext(_ context.Context, _ string, args []driver.NamedValue) (driver.Result, error) {
	time.Sleep(time.Duration(args[0].Value.(int64)))
	return driver.ResultNoRows, nil
}

// openDatabase returns a pool of one connection.
func openDatabase(t *testing.T) *sql.DB {
	db := sql.OpenDB(sleeper{})
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { _ = db.Close() })
	return db
}
