// Command guest is the init of the virtual machines that the QEMU runner boots.
package main
