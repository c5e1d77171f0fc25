// Package browser tests the page of package web in Chromium. It is a module
// of its own, so that programs do not depend on the browser's driver.
//
// The tests look for chromium or google-chrome on the PATH. With -screenshots
// DIR they keep pictures of the page.
package browser
