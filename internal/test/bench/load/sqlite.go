//go:build cgo && linux

package load

/*
#cgo LDFLAGS: -lsqlite3
#include <sqlite3.h>

static int execute(sqlite3 *db, _GoString_ sql) { return sqlite3_exec(db, _GoStringPtr(sql), 0, 0, 0); }
static sqlite3 *open_memory(void) { sqlite3 *db; sqlite3_open(":memory:", &db); return db; }
*/
import "C"

import "fmt"

const (
	fillOrders = `CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, amount REAL);
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n WHERE i < 2000)
		INSERT INTO orders SELECT i, 'customer ' || (i*7919 % 211), i*31 % 997 FROM n`
	queryOrders = `SELECT upper(customer), sum(amount), count(*) FROM orders
		WHERE customer LIKE '%1%' GROUP BY 1 ORDER BY 2 DESC LIMIT 10`
)

// openSQLite queries a database in memory, with the system's library.
func openSQLite() (Load, error) {
	db := C.open_memory()
	execute := func(sql string) error {
		if C.execute(db, sql+"\x00") != C.SQLITE_OK {
			return fmt.Errorf("sqlite: %s", C.GoString(C.sqlite3_errmsg(db)))
		}
		return nil
	}
	return Load{Turn: func() (err error) {
		for i := 0; i < 20 && err == nil; i++ {
			err = execute(queryOrders)
		}
		return err
	}}, execute(fillOrders)
}
